"""Tables in and out."""

import threading

WRITING = threading.RLock()
"""Held while a file is half written, so that the process is not ended meanwhile."""
