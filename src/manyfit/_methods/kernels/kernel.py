"""The description of a kernel."""

from collections.abc import Callable

from sklearn.base import BaseEstimator, clone

from manyfit._checks import check_choice, check_count, check_number
from manyfit._model.kernel_formulas import FORMULAS, formula_of
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("kernel")
class Kernel(BaseEstimator):
    """A kernel and its settings, for the `kernel` parameter of the multitask estimators.

    The Gram matrix of some training rows, the landmarks, is factored as ``U diag(e) U'``. Null
    directions are dropped, a row x becomes ``diag(e)^(-1/2) U' k(landmarks, x)``, and the linear
    method runs on those features. This is exact if every distinct row is a landmark, and Nyström's
    approximation otherwise. The landmarks stay in the model and in its file.

    Parameters
    ----------
    name : {"rbf", "laplacian", "poly", "tanimoto", "linear"} or callable, default="rbf"
        ``exp(-gamma |x - z|^2)``; ``exp(-gamma |x - z|_1)``; ``(gamma <x, z> + coef0)^degree``;
        ``<x, z> / (|x|^2 + |z|^2 - <x, z>)``; or ``<x, z>``. A callable takes arrays of shapes
        (n, n_features) and (m, n_features) and returns the (n, m) values of a positive
        semidefinite kernel; such a model cannot be saved. With ``standardize=True`` every kernel
        but "tanimoto" sees standardised features.
    gamma : float, optional
        For "rbf", "laplacian" and "poly". For the first two the default is cross-validated: from
        the value at which the kernel exceeds 1/e on a fifth of the pairs of distinct rows, it is
        halved or doubled while that helps. For "poly" it is 1 over their mean ``|x|^2``.
    n_components : int, optional
        The most landmarks, and so the most features. By default up to 1,000 distinct rows are all
        kept, and of more than that 500 are drawn at random. ``sharing="auto"`` may then give each
        task the whole kernel on its own rows as well, which ``coef_`` does not show and which
        keeps all training rows in the model. A number here rules that out.
    degree : int, default=3
        For "poly".
    coef0 : float, default=1.0
        For "poly".

    Examples
    --------
    >>> from manyfit import Kernel, MultiTaskRegressor, datasets, sharing
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> kernel = Kernel("rbf", n_components=20)
    >>> model = MultiTaskRegressor("country", sharing.Mean(), kernel=kernel).fit(X, y)
    >>> model.coef_.shape
    (142, 20)
    """

    def __init__(
        self,
        name: str | Callable[[Array, Array], Array] = "rbf",
        gamma: float | None = None,
        n_components: int | None = None,
        *,
        degree: int = 3,
        coef0: float = 1.0,
    ) -> None:
        self.name = name
        self.gamma = gamma
        self.n_components = n_components
        self.degree = degree
        self.coef0 = coef0


KernelLike = Kernel | str | Callable[[Array, Array], Array]


def as_kernel(kernel: KernelLike) -> Kernel:
    """A checked copy of an estimator's `kernel` argument."""
    own = clone(kernel) if isinstance(kernel, Kernel) else Kernel(kernel)
    _check(own)
    return own


def _check(kernel: Kernel) -> None:
    if not callable(kernel.name):
        check_choice("kernel", kernel.name, FORMULAS)
    check_number("Kernel's gamma", kernel.gamma, optional=True)
    check_count("Kernel's n_components", kernel.n_components, optional=True)
    check_count("Kernel's degree", kernel.degree)
    check_number("Kernel's coef0", kernel.coef0, zero=True)
    if kernel.gamma is not None and formula_of(kernel).scale is None:
        raise ValueError(
            f"The kernel {kernel.name!r} has no gamma, but got gamma={kernel.gamma}; leave it out."
        )
