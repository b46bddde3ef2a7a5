"""Estimators inside scikit-learn's searches and pipelines."""

from dataclasses import dataclass, replace

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from manyfit._estimators.base import SavedEstimator
from manyfit._typing import UserTable
from manyfit.bounds._linear import refusal


@dataclass(frozen=True)
class Unwrapped:
    estimator: SavedEstimator
    X: UserTable  # as it reaches the estimator
    is_transformed: bool = False
    n_kernels: int = 1  # that searches could have ended on; having no kernel is one of them

    @property
    def kernel_assumption(self) -> str:
        searched = f"the {self.n_kernels} choices of kernel in the search were"
        choice = "whether there is a kernel, its kind, degree and coef0, were"
        levels = ", as were the levels of any categorical column"
        return f"{searched if self.n_kernels > 1 else choice} settled before seeing the rows" + (
            levels if getattr(self.estimator, "kernel", None) is not None else ""
        )

    def check_untransformed(self) -> None:
        if self.is_transformed:
            raise refusal(
                "a pipeline's earlier steps may have learned from them (if they learn nothing, "
                "give the last step and the transformed X)"
            )


def unwrap(model: BaseEstimator, X: UserTable) -> Unwrapped:
    if hasattr(model, "best_estimator_"):
        inner = unwrap(model.best_estimator_, X)
        kernels = {_kernel_of(params) for params in model.cv_results_["params"]}
        return replace(inner, n_kernels=inner.n_kernels * len(kernels))
    if isinstance(model, Pipeline):
        if len(model) == 1:
            return unwrap(model[0], X)
        return replace(unwrap(model[-1], model[:-1].transform(X)), is_transformed=True)
    if not isinstance(model, SavedEstimator):
        raise ValueError(
            f"model is a {type(model).__name__}; give a fitted manyfit estimator. For any other "
            "model, give its losses to bounds.held_out_bound, or use bounds.fit_certified."
        )
    check_is_fitted(model)
    return Unwrapped(model, X)


def _kernel_of(params: dict[str, object]) -> str:
    """What one candidate of a search says about the kernel, also as part of a whole step."""
    return repr(
        [
            (name, getattr(value, "kernel", value))
            for name, value in sorted(params.items())
            if "kernel" in name.split("__") or hasattr(value, "kernel")
        ]
    )
