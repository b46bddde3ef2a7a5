"""A real table to try things on, and generators of tasks whose truth is known."""

from typing import TYPE_CHECKING

from manyfit._lazy import lazy_names

if TYPE_CHECKING:
    from manyfit.datasets._gapminder import load_gapminder
    from manyfit.datasets._half_spaces import make_half_space_tasks
    from manyfit.datasets._low_rank import make_low_rank_tasks
    from manyfit.datasets._multilinear import make_low_rank_tensor, make_multilinear_tasks
    from manyfit.datasets._nonlinear import make_nonlinear_tasks
    from manyfit.datasets._sparse_coded import make_sparse_coded_tasks
    from manyfit.datasets._subcategories import make_biased_subcategories

__all__ = [
    "load_gapminder",
    "make_biased_subcategories",
    "make_half_space_tasks",
    "make_low_rank_tasks",
    "make_low_rank_tensor",
    "make_multilinear_tasks",
    "make_nonlinear_tasks",
    "make_sparse_coded_tasks",
]

__getattr__ = lazy_names(
    __name__,
    {
        "load_gapminder": "_gapminder",
        "make_biased_subcategories": "_subcategories",
        "make_half_space_tasks": "_half_spaces",
        "make_low_rank_tasks": "_low_rank",
        "make_low_rank_tensor": "_multilinear",
        "make_multilinear_tasks": "_multilinear",
        "make_nonlinear_tasks": "_nonlinear",
        "make_sparse_coded_tasks": "_sparse_coded",
    },
)


def __dir__() -> list[str]:
    return __all__
