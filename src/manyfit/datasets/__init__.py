"""A real table to try things on, and generators of tasks whose truth is known."""

from typing import TYPE_CHECKING

from manyfit._lazy import lazy_names

if TYPE_CHECKING:
    from manyfit.datasets._gapminder import load_gapminder
    from manyfit.datasets._low_rank import make_low_rank_tasks

__all__ = [
    "load_gapminder",
    "make_low_rank_tasks",
]

__getattr__ = lazy_names(
    __name__,
    {
        "load_gapminder": "_gapminder",
        "make_low_rank_tasks": "_low_rank",
    },
)


def __dir__() -> list[str]:
    return __all__
