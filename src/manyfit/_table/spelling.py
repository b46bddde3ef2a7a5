"""The ways in which text says yes, no, or the same thing as other text."""

import re
import unicodedata
from collections.abc import Sequence

_YES = ("yes", "y", "true", "t", "wahr", "ja", "vrai", "oui", "verdadero", "sí")
_NO = ("no", "n", "false", "f", "falsch", "nein", "faux", "non", "falso")
YES_NO = {**dict.fromkeys((*_YES, "1"), True), **dict.fromkeys((*_NO, "0"), False)}
"""By the word in lower case."""

ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")
_WHOLE = re.compile(r"(-?\d+)\.0+")
_QUANTITY = re.compile(r"[-+]?[$€£]? ?[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)? ?[%$€£]?")
_PADDED = re.compile(r"0\d")
MOST_CODES = 10
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ T]00:00(?::00(?:\.0+)?)?")


def plain_text(text: str) -> str:
    """Without what saving and reading add to a label: spaces, loose accents, ".0", midnight."""
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()
    if match := _WHOLE.fullmatch(text) or _MIDNIGHT.fullmatch(text):
        return match[1]
    return text.lower() if text.lower() in ("true", "false") else text


def spell_quantities(labels: Sequence[str]) -> bool:
    """Whether most labels are numbers that measure something. A few whole ones may be codes."""
    numbers = [label.strip() for label in labels if _QUANTITY.fullmatch(label.strip())]
    if 2 * len(numbers) <= len(labels) or any(_PADDED.match(number) for number in numbers):
        return False
    return len(numbers) > MOST_CODES or (len(numbers) > 2 and not "".join(numbers).isdigit())
