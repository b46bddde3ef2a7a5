"""Users' text made safe to show."""

import re

CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
"""Control characters other than tab and line feed, and the marks that reverse the order of text."""


def printable(text: str) -> str:
    """With control characters spelled out, so that no terminal acts on them."""
    return re.sub(CONTROL, lambda match: ascii(match[0])[1:-1], text)
