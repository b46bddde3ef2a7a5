"""What a formula says beyond the columns' roles: interactions, slopes, and a known noise."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from manyfit._checks import Message, Option
from manyfit._default.study import Study
from manyfit._default.varying import Slopes
from manyfit._estimators.default.prepare import Prepared
from manyfit._model.design import Design
from manyfit._model.likelihoods import LOSSES
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.products import DesignWithProducts, Monomial, columns_of, crossed, monomials
from manyfit._table.assignment import Assignment, NamedSlopes
from manyfit._table.roles import Roles
from manyfit._typing import UserTable

MOST_PRODUCTS = 2000


def check_precisions(arguments: Mapping[str, UserTable], sample_weight: UserTable) -> None:
    """Known variances make sense only of a normal y in the plain mixed model."""
    if arguments["weights"] != "precision":
        return
    option, loss = Option("weights", "precision"), arguments["loss"]
    if sample_weight is None:
        raise ValueError(
            Message(option, " needs ", Option("sample_weight"), ": one over each row's variance.")
        )
    clashes = {
        "loss": loss != "auto" and not LOSSES[loss].is_quadratic,
        "shared": arguments["shared"] == "trees",
        "noise": arguments.get("noise") == "task",
        "time": arguments["time"] is not None,
        "exposure": loss == "auto" and arguments.get("exposure") is not None,
    }
    for name in filter(clashes.get, clashes):
        raise ValueError(
            Message(
                option, " fits a linear mixed model to normal rows of known variance, which ",
                Option(name, arguments[name]), " is not; leave one of them out.",
            )
        )  # fmt: skip


def with_formula(prepared: Prepared, assignment: Assignment) -> Prepared:
    roles, study = prepared.roles, prepared.study
    if products := products_of(roles, assignment):
        design = DesignWithProducts.extend(roles.design, products)
        roles = replace(roles, design=design.standardised(study.inputs.values, study.weight))
        study = on_design(study, roles.design)
    study = with_formula_of(study, roles, assignment, prepared.weight_unit)
    return replace(prepared, roles=roles, study=study)


def on_design(study: Study, design: Design) -> Study:
    inputs = replace(study.inputs, design=design.matrix(study.inputs.values))
    return replace(study, inputs=inputs, source=design.source)


def with_formula_of(study: Study, roles: Roles, assignment: Assignment, unit: float) -> Study:
    """The study with the named slopes, and with the noise of a row whose weight is `unit`."""
    if assignment.varying is not None:
        varying = {g: _slopes(roles, named) for g, named in assignment.varying.items()}
        first = assignment.varying.get(0)
        columns = np.array(_columns(roles, first) if first else [], int)
        study = replace(study, slopes=columns, varying=varying)
    if assignment.has_precisions:
        likelihood = study.likelihood
        assert isinstance(likelihood, NumericLikelihood)
        known = likelihood.with_parameters(np.log([unit]) / -2)
        study = replace(study, likelihood=known, is_noise_known=True)
    return study


def products_of(roles: Roles, assignment: Assignment) -> list[Monomial]:
    """A slope that varies by level is also shared, so its products count too."""
    terms = [("interactions", term) for term in assignment.interactions]
    terms += [("slopes", t) for named in (assignment.varying or {}).values() for t in named.terms]
    found = [own for role, term in terms for own in _crossed(roles, term, role) if len(own) > 1]
    return sorted(dict.fromkeys(found), key=len)


def _crossed(roles: Roles, term: list[int], role: str) -> list[Monomial]:
    features = []
    for j in term:
        places = [k for k, f in enumerate(roles.features) if f.column == j and f.part is None]
        columns, name = [c for k in places for c in columns_of(roles.design, k)], roles.schema.name
        if not columns:
            raise ValueError(
                Message(
                    Option(role), f" names {name(j)!r}, which is constant or has too many "
                    "categories to be a linear term; leave it out.",
                )
            )  # fmt: skip
        if term.count(j) > 1 and roles.features[places[0]].n_levels:
            raise ValueError(
                Message(Option(role), f" has the category {name(j)!r} twice in one tuple; only a "
                        "number has powers.")
            )  # fmt: skip
        features.append(columns)
    if len(term) > 1 and (count := prod(len(own) + 1 for own in features)) > MOST_PRODUCTS:
        raise ValueError(
            Message(
                f"The interaction of {roles.name(term)} has {count:,} weights, over the limit of "
                f"{MOST_PRODUCTS:,}; name that combination in ", Option("factors"), " instead.",
            )
        )  # fmt: skip
    return crossed(features)


def _columns(roles: Roles, named: NamedSlopes) -> list[int]:
    """Of the design, in the user's order."""
    places = {term: j for j, term in enumerate(monomials(roles.design))}
    found = (places[own] for term in named.terms for own in _crossed(roles, term, "slopes"))
    return list(dict.fromkeys(found))


def _slopes(roles: Roles, named: NamedSlopes) -> Slopes:
    """Effects that are independent are so in the user's units, with the intercept at 0."""
    design, columns = roles.design, [0, *_columns(roles, named)]
    if named.is_correlated:
        return Slopes(1.0 * np.equal.outer(columns, np.arange(design.width)), "full")
    basis = np.tril(np.linalg.inv(design.to_user()))[columns]
    return Slopes(basis / np.linalg.norm(basis, axis=1, keepdims=True), "diagonal")
