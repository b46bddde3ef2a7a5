"""How each level of a grouping departs from the shared part, and how much the levels vary."""

from typing import TYPE_CHECKING

import numpy as np

from manyfit._checks import Message, Option, preview
from manyfit._model.terms.effects import Effects
from manyfit._predictors.results import class_column, estimates, frame
from manyfit._predictors.weights import in_order
from manyfit._table.roles import Key, Roles
from manyfit._table.table import as_table
from manyfit._typing import Floats, UserTable

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor


def effects(
    predictor: "RolePredictor", of: Key | None, coverage: float, centered: bool,
    at: UserTable | None,
) -> UserTable:  # fmt: skip
    roles = predictor.roles
    g = _grouping(roles, of)
    term = predictor.model.effects(g, roles.design.width)
    names, matrix = _in_users_units(predictor, term, centered or at is not None)
    common = 0.0 if predictor.is_plain else ((_common_error(term) @ matrix) * matrix).sum(axis=2)
    if at is not None:
        inputs, sums = predictor.read(as_table(at)), np.zeros((len(term.mean) + 1, len(term.basis)))
        np.add.at(sums, inputs.levels[:, g], term.columns(inputs))
        counts = np.bincount(inputs.levels[:, g] + 1, minlength=len(sums))[1:, None]
        matrix = (sums[:-1] / counts.clip(min=1))[:, None, :, None]
    estimate = (term.mean[:, :, None] @ matrix)[:, :, 0]
    variance = ((term.covariance @ matrix) * matrix).sum(axis=2) + common
    variance = variance[..., : estimate.shape[2]]
    level, output, place = np.indices(estimate.shape).reshape(3, -1)
    columns = {"level": roles.level_labels(g)[level], "term": np.array(names)[place]}
    columns |= class_column(predictor.labels, output) | estimates(estimate, variance, coverage)
    columns["n_rows"] = predictor.sizes[g][level]
    return frame(columns.items(), roles.schema.library)


def prior_of(predictor: "RolePredictor", grouping: int) -> tuple[list[str], Floats]:
    """The terms that vary by level, and their covariance for each output, in the user's units."""
    term = predictor.model.effects(grouping, predictor.roles.design.width)
    names, matrix = _in_users_units(predictor, term, False)
    return names, matrix.T @ term.prior @ matrix


def variances(predictor: "RolePredictor") -> dict[Key, Floats]:
    found, roles = {}, predictor.roles
    for g, ids in enumerate(roles.groupings):
        covariance = prior_of(predictor, g)[1]
        found[roles.key(ids.columns)] = covariance[0] if len(covariance) == 1 else covariance
    return found


def _grouping(roles: Roles, of: Key | None) -> int:
    keys = [roles.key(ids.columns) for ids in roles.groupings]
    names = [roles.name(ids.columns) for ids in roles.groupings]
    key = tuple(of) if isinstance(of, list) else of
    if keys and (key is None or key in keys or key in names):
        return 0 if key is None else (keys if key in keys else names).index(key)  # type: ignore[arg-type]
    anew = Message("fit it with ", Option("task"), " or ", Option("factors"))
    raise ValueError(
        Message(
            f"This model has no effects of {'a task' if of is None else repr(of)}; ",
            f"give one of {preview(keys, 10)}" if keys else anew, ".",
        )
    )  # fmt: skip


def _in_users_units(
    predictor: "RolePredictor", term: Effects, centered: bool
) -> tuple[list[str], Floats]:
    """The terms that vary by level, and the matrix that takes the effects to them."""
    roles = predictor.roles
    if predictor.is_plain:  # the user's own list of slopes keeps its order
        places = np.array([np.flatnonzero(row)[-1] for row in term.basis])
    else:
        places = in_order(roles, np.union1d(0, np.flatnonzero(term.basis.any(axis=0))))
    names, matrix = roles.term_names(), term.basis @ roles.design.to_user(centered)[:, places]
    return [names[j] for j in places], matrix


def _common_error(term: Effects) -> Floats:
    """What all levels have in common is known only as well as their mean."""
    values, vectors = np.linalg.eigh(term.prior)
    root = vectors * np.sqrt(values.clip(min=0))[:, None]
    inverse = np.linalg.pinv(root, 1e-7)
    left, ways = np.linalg.eigh(inverse @ term.covariance @ inverse.mT)
    # More than the prior is left, in some ways, of slopes that turn about a level's own mean.
    learned = (1 - left).clip(min=0)
    half = root @ ways * learned[:, :, None]
    return half @ half.mT / max(learned.mean(axis=(1, 2)).sum(), 1.0)
