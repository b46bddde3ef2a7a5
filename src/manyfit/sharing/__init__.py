"""What the tasks share. Give one of these to an estimator as ``sharing``.

Task t predicts ``<w0 + v_t, x> + b0 + b_t``. Each kind is a statement about V, the matrix with the
rows v_t, and T is the number of tasks. A strength left at None is chosen from the data.
"""

from typing import TYPE_CHECKING

from manyfit._lazy import lazy_names

if TYPE_CHECKING:
    from manyfit.sharing._dictionary import Dictionary
    from manyfit.sharing._graph import Graph
    from manyfit.sharing._independent import Independent
    from manyfit.sharing._joint_sparse import JointSparse
    from manyfit.sharing._mean import Mean
    from manyfit.sharing._multilinear import Multilinear
    from manyfit.sharing._ordered import Ordered
    from manyfit.sharing._outlier_tasks import OutlierTasks
    from manyfit.sharing._pooled import Pooled
    from manyfit.sharing._random_effects import RandomEffects
    from manyfit.sharing._sparse import Sparse
    from manyfit.sharing._sum import Sum
    from manyfit.sharing._trace_norm import TraceNorm

__all__ = [
    "Dictionary",
    "Graph",
    "Independent",
    "JointSparse",
    "Mean",
    "Multilinear",
    "Ordered",
    "OutlierTasks",
    "Pooled",
    "RandomEffects",
    "Sparse",
    "Sum",
    "TraceNorm",
]

__getattr__ = lazy_names(
    __name__,
    {
        "Dictionary": "_dictionary",
        "Graph": "_graph",
        "Independent": "_independent",
        "JointSparse": "_joint_sparse",
        "Mean": "_mean",
        "Multilinear": "_multilinear",
        "Ordered": "_ordered",
        "OutlierTasks": "_outlier_tasks",
        "Pooled": "_pooled",
        "RandomEffects": "_random_effects",
        "Sparse": "_sparse",
        "Sum": "_sum",
        "TraceNorm": "_trace_norm",
    },
)


def __dir__() -> list[str]:
    return __all__
