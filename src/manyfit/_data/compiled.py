"""The one way in which functions are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, without the GIL, and keep the result on disk if anywhere is writable.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"reassoc", "contract"},
        "error_model": "numpy",
    }
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder
        return numba.njit(**options)(function)
