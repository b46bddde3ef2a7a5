"""Any estimator's weights in one form, and the directions in which its tasks differ."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from manyfit._typing import Array
from manyfit.plot._canvas import NothingToDraw, name_of

MOST_DIRECTIONS = 20
EXACT_SIZE = 300  # a matrix with both sides longer has its leading directions found by sampling


@dataclass(frozen=True)
class Variation:
    """The principal components of the tasks' weights, strongest first."""

    shares: Array  # (k,) of the weights' variance across tasks
    scores: Array  # (n_tasks, k)
    directions: Array  # (k, n_groups * n_features), of length 1


@dataclass(frozen=True)
class TaskWeights:
    """Task t has the weights ``shared[g] + codes[t, g] @ basis`` in group g.

    A group is a class or a subcategory. A *column* is a (group, feature), numbered in that order.
    """

    tasks: Array
    groups: list[str]
    features: list[str] | None  # None for those of a kernel or a network
    shared: Array  # (n_groups, n_features)
    codes: Array  # (n_tasks, n_groups, r)
    basis: Array | None  # (r, n_features) with orthonormal rows; None for the identity
    intercepts: Array | None  # (n_tasks,), where there is one group
    standardized: bool
    atoms: Array | None = None  # a dictionary's own directions

    def require_features(self, figure: str) -> list[str]:
        if not self.features:
            raise NothingToDraw(
                f"{figure} shows weights on the columns of X, and this model has none; a kernel or "
                "a network weighs features of its own. Try spectrum or task_map."
            )
        return self.features

    def require_variation(self, figure: str) -> Variation:
        if not len(self.variation.shares):
            raise NothingToDraw(
                f"{figure} shows how tasks differ, but all of this model's tasks have the same "
                "weights. Try coefficient_map."
            )
        return self.variation

    def columns(self, chosen: Array) -> Array:
        """Every task's weights in these columns: (n_tasks, len(chosen))."""
        group, feature = np.divmod(chosen, self.shared.shape[1])
        if self.basis is None:
            return self.shared[group, feature] + self.codes[:, group, feature]
        own = [self.codes[:, g] @ self.basis[:, j] for g, j in zip(group, feature, strict=True)]
        return self.shared[group, feature] + np.column_stack(own)

    def column_sizes(self) -> Array:
        """Each column's mean square over tasks."""
        mean = self.codes.mean(axis=0)
        if self.basis is None:
            return ((self.shared + mean) ** 2 + self.codes.var(axis=0)).ravel()
        roots = [np.linalg.qr(codes, "r") for codes in (self.codes - mean).swapaxes(0, 1)]
        variance = np.array([((root @ self.basis) ** 2).sum(axis=0) for root in roots])
        return ((self.shared + mean @ self.basis) ** 2 + variance / len(self.codes)).ravel()

    @cached_property
    def variation(self) -> Variation:
        n_tasks, n_groups, width = self.codes.shape
        centred = (self.codes - self.codes.mean(axis=0)).reshape(n_tasks, n_groups * width)
        if min(centred.shape) <= EXACT_SIZE:
            left, values, right = np.linalg.svd(centred, full_matrices=False)
        else:
            left, values, right = randomized_svd(centred, MOST_DIRECTIONS, random_state=0)
        scale = np.linalg.norm(self.codes) + np.linalg.norm(self.shared) * np.sqrt(n_tasks)
        k = min(int(np.sum(values > 1e-8 * scale)), MOST_DIRECTIONS)
        vectors: Array = right[:k].reshape(k, n_groups, width)
        vectors = vectors if self.basis is None else vectors @ self.basis
        vectors = vectors.reshape(k, self.shared.size)
        signs = np.sign([vector[np.abs(vector).argmax()] for vector in vectors])
        shares = values[:k] ** 2 / (np.sum(centred**2) or 1.0)
        return Variation(shares, left[:, :k] * values[:k] * signs, vectors * signs[:, None])


def read_weights(model: Any) -> TaskWeights:
    check_is_fitted(model)
    if hasattr(model, "sharing_"):
        return _of_linear(model)
    if hasattr(model, "predict_subcategory"):
        return _of_subcategories(model)
    if hasattr(model, "tasks_") and hasattr(model, "coef_"):
        return _of_heads(model)
    raise NothingToDraw(
        f"A {type(model).__name__} has no weights for each task; give a fitted multitask "
        "estimator, such as the last step of a pipeline."
    )


def _class_names(model: Any, n_groups: int) -> list[str]:
    return [name_of(label) for label in model.classes_] if n_groups > 1 else [""]


def _of_linear(model: Any) -> TaskWeights:
    predictor = model.__manyfit_predictor__()
    weights, scaling = predictor.model.weights, predictor.model.scaling
    n_groups, codes, basis = len(weights.shared), weights.codes, weights.basis
    if basis is not None:
        orthonormal, triangle = np.linalg.qr(basis.T)
        codes, basis = codes @ triangle.T, orthonormal.T
    codes = codes.reshape(n_groups, len(model.tasks_), codes.shape[1]).swapaxes(0, 1)
    intercepts = weights.intercepts + weights.shared[0, -1] + scaling.y_center
    atoms = predictor.model.members[0].details.get("atoms") if hasattr(model, "codes_") else None
    return TaskWeights(
        model.tasks_, _class_names(model, n_groups),
        predictor.feature_names if model.kernel_ is None else None, weights.shared[:, :-1], codes,
        basis, intercepts if n_groups == 1 else None, model.standardize, atoms,
    )  # fmt: skip


def _of_subcategories(model: Any) -> TaskWeights:
    predictor = model.__manyfit_predictor__()
    fitted = predictor.model
    group, subcategory = np.nonzero(np.arange(fitted.shared.shape[1]) < fitted.n_used[:, None])
    factor = fitted.units.scaling.factor
    codes = fitted.by_task()[:, group, subcategory, :-1] / np.where(factor > 0, factor, np.inf)
    classes = _class_names(model, len(fitted.shared))
    groups = [f"{classes[g]} #{k}".strip() for g, k in zip(group, subcategory, strict=True)]
    return TaskWeights(
        model.tasks_, groups, predictor.layout.schema.feature_names(),
        np.zeros(codes.shape[1:]), codes, None, None, model.standardize,
    )  # fmt: skip


def _of_heads(model: Any) -> TaskWeights:
    codes = model.coef_ if model.coef_.ndim == 3 else model.coef_[:, None]
    return TaskWeights(
        model.tasks_, _class_names(model, codes.shape[1]), None, np.zeros(codes.shape[1:]), codes,
        None, model.intercept_ if codes.shape[1] == 1 else None, False,
    )  # fmt: skip
