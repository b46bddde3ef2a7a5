"""Checks of the parameters that the tensor methods have in common."""

from collections.abc import Collection
from typing import Any

import numpy as np

from manyfit._checks import check_count


def check_unused(name: str, value: Any, method: str, takers: Collection[str]) -> None:
    """Refuse a parameter that this method would ignore."""
    if value is not None and method not in takers:
        raise ValueError(
            f"{name}={value!r} has no meaning for method={method!r}; leave it at None, or choose "
            f"the method {' or '.join(map(repr, takers))}."
        )


def listed_ranks(ranks: Any, n_modes: int, modes: str) -> tuple[int, ...]:
    """One rank a mode, from one for all or a sequence; `modes` says which those are."""
    listed = [ranks] * n_modes if np.ndim(ranks) == 0 else list(ranks)
    if len(listed) != n_modes:
        raise ValueError(
            f"ranks={ranks!r} is not valid; give one whole number, or {n_modes} of them: {modes}."
        )
    for rank in listed:
        check_count("ranks", rank)
    return tuple(map(int, listed))
