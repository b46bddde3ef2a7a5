"""What the closed forms need from the data."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from manyfit._checks import check_count, check_number, check_share, draw_seed
from manyfit._methods.kernels.feature_map import learn_map
from manyfit._methods.kernels.kernel import KernelLike, as_kernel
from manyfit._model.matrices import Matrix
from manyfit._table.schema import Schema
from manyfit._table.table import as_table
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Array, UserTable
from manyfit.bounds._complexity import Sizes, feature_sign_norms, squared_norm, task_squared_norms
from manyfit.bounds._record import Bound, Seed, total

EXACT_KERNEL_ROWS = 5000

Task = str | int | list[str | int] | None


@dataclass(frozen=True, eq=False)
class CovarianceNorms:
    """Sizes of the uncentred sample covariances, under the names that the closed forms use.

    Attributes
    ----------
    cov_norm : float
        The largest eigenvalue of the mean over tasks of their covariances.
    cov_trace : float
        The trace of that mean.
    task_cov_norm : float
        The mean over tasks of the largest eigenvalue of the task's own covariance.
    slice_norm : float
        For `kakade_rate`: the greatest, over i, of the largest eigenvalue of the covariance of
        every task's i-th row. NaN if the tasks differ in size.
    longest_row : float
        The greatest length of an input. It can show that a bound on the length fails, but is not
        one: a new row may be longer.
    task_sizes : array of shape (n_tasks,)
        In the order of the tasks' sorted labels.
    """

    cov_norm: float
    cov_trace: float
    task_cov_norm: float
    slice_norm: float
    longest_row: float
    task_sizes: Array


def covariance_norms(
    X: UserTable, task: Task = None, *, kernel: KernelLike | None = None
) -> CovarianceNorms:
    """Measure the inputs of a table, as they are: nothing is centred or scaled.

    Parameters
    ----------
    X : data frame, array or sparse matrix of shape (n_rows, n_columns)
    task : str, int or list of them, optional
        The column of X that holds the task.
    kernel : str, callable or `manyfit.Kernel`, optional
        Measure in the kernel's space: exactly, for up to 5,000 rows. If `n_components` is set, the
        results are those of that many Nyström features, and can be lower. For a theorem to apply,
        `gamma` must be fixed in advance.

    Examples
    --------
    >>> norms = covariance_norms([[0, 1, 0], [1, 0, 1]], task=0)
    >>> round(norms.cov_norm, 6), round(norms.task_cov_norm, 6)
    (0.5, 1.0)
    """
    features, sizes = _read(X, task, kernel)
    lengths, counts = row_norms(features, squared=True), sizes.counts
    slice_norm = np.nan
    if np.ptp(counts) == 0:
        by_place = np.arange(counts.sum()).reshape(len(counts), -1).T
        slices = Sizes(np.full(len(by_place), len(counts)))
        slice_norm = task_squared_norms(features[by_place.ravel()], slices).max() / len(counts)
    return CovarianceNorms(
        cov_norm=float(squared_norm(sparse.diags_array(np.sqrt(sizes.weight)) @ features)),
        cov_trace=float(sizes.weight @ lengths),
        task_cov_norm=float(np.mean(task_squared_norms(features, sizes) / counts)),
        slice_norm=float(slice_norm),
        longest_row=float(np.sqrt(lengths.max())),
        task_sizes=counts,
    )


def rademacher_complexity(
    X: UserTable, task: Task = None, *, radius: float = 1.0, kernel: KernelLike | None = None,
    n_draws: int = 64, delta: float = 0.005, random_state: Seed = 0,
) -> Bound:  # fmt: skip
    """Bound ``E sup sum_ti a_ti sign_ti <w_t, x_ti>`` over ``|SW|_tr <= radius sqrt(T)``.

    Here ``a_ti = 1 / (T n_t)``. The term "estimate" is the mean over `n_draws` draws of the signs,
    and "sampling" the margin that makes the total an upper bound with probability 1 - `delta`.
    Trying several seeds and keeping the lowest result voids that. `X`, `task` and `kernel` are as
    in `covariance_norms`.

    Examples
    --------
    >>> rademacher_complexity([[3.0, 4.0]], radius=2).terms["estimate"]
    10.0
    """
    check_number("radius", radius, zero=True)
    check_count("n_draws", n_draws)
    check_share("delta", delta)
    features, sizes = _read(X, task, kernel)
    rng = np.random.default_rng(draw_seed(random_state))
    norms = feature_sign_norms(features, sizes, rng, n_draws)
    scale = radius * np.sqrt(len(sizes.counts))
    terms = {"estimate": scale * norms.draws.mean(), "sampling": scale * norms.margin(delta)}
    return total("Rademacher complexity", terms, ceiling=np.inf)


def _read(X: UserTable, task: Task, kernel: KernelLike | None) -> tuple[Matrix, Sizes]:
    """The features, sorted by task."""
    table = as_table(X)
    schema, places = Schema.learn(table, task), list(range(table.n_columns))
    if not schema.feature_columns:
        raise ValueError("X has no column but the task's; add the features.")
    codes = TaskIndex.find(schema.ids(table, places) or [np.zeros(table.n_rows, int)])[1]
    features = schema.features(table, places)[np.argsort(codes, kind="stable")].astype(float)
    if kernel is not None:
        features = _kernel_features(features, kernel)
    return features, Sizes(np.bincount(codes))


def _kernel_features(X: Matrix, kernel: KernelLike) -> Matrix:
    own, n_rows = as_kernel(kernel), X.shape[0]
    if own.n_components is None and own.name != "linear":
        if n_rows > EXACT_KERNEL_ROWS:
            raise ValueError(
                f"X has {n_rows:,} rows, over the limit of {EXACT_KERNEL_ROWS:,} for factoring a "
                f"kernel exactly. Give Kernel(n_components={n_rows}) to do so anyway, or a smaller "
                "n_components for an estimate that can be too low."
            )
        own.n_components = n_rows
    return learn_map(own, X, np.ones(n_rows), standardize=False, center=False, seed=0).transform(X)
