"""What the summary of a plain mixed model adds: the tables that lme4's has."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit._predictors.contrasts import sampling_of
from manyfit._predictors.effects import prior_of
from manyfit._predictors.summary import TEXT_COLUMNS, Summary
from manyfit._predictors.weights import shared_columns
from manyfit._table.levels import as_text

if TYPE_CHECKING:
    from manyfit._predictors.roles import RolePredictor

COVERAGE = 0.95
MOST_TERMS = 100
LEAST_P = 1e-16


def log_likelihood(predictor: "RolePredictor") -> float:
    """A restricted likelihood depends on the features' units, and is given in the user's."""
    objective = sampling_of(predictor, "likelihood").objective
    if predictor.model.likelihood.is_quadratic:
        objective -= np.log(predictor.roles.design.to_user().diagonal()).sum()
    return -float(objective)


def aic(predictor: "RolePredictor") -> float:
    return 2 * (sampling_of(predictor, "AIC").n_parameters - log_likelihood(predictor))


def with_tables(predictor: "RolePredictor", link_noise: float, is_noise_known: bool) -> Summary:
    """`link_noise` is the variance of a row's noise on the link's scale."""
    is_restricted = predictor.model.likelihood.is_quadratic
    method = "restricted maximum likelihood" if is_restricted else "Laplace's approximation"
    facts = {"method": method, "link": _scale(predictor)}
    if predictor.sampling is not None:
        facts["log likelihood"] = f"{log_likelihood(predictor):.2f}"
        facts["AIC"] = f"{aic(predictor):.2f}"
    tables = {f"Shared effects, with {COVERAGE:.0%} intervals": _shared(predictor)}
    if predictor.model.likelihood.n_outputs == 1:
        tables["Variances"], shares = _variances(predictor, link_noise, is_noise_known)
        facts |= shares
    return replace(predictor.summary, fit=facts, tables=tables)


def _scale(predictor: "RolePredictor") -> str:
    likelihood, labels = predictor.model.likelihood, predictor.labels
    if labels is not None and likelihood.n_outputs > 1:
        return "softmax: an effect adds to a class's log odds against the mean of all"
    if labels is not None:
        event = "a higher class" if likelihood.name == "ordinal" else repr(as_text(labels[1]))
        return f"logit: exp(effect) multiplies the odds of {event}"
    return {
        "identity": "identity: an effect is in the units of y",
        "log": "log: exp(effect) multiplies the mean of y",
        "logit": "logit: exp(effect) multiplies the odds",
    }[likelihood.link]


def _shared(predictor: "RolePredictor") -> list[list[str]]:
    columns = shared_columns(predictor, COVERAGE)
    rows = [
        list(map(_cell, columns, row))
        for row in zip(*(column[:MOST_TERMS].tolist() for column in columns.values()), strict=True)
    ]
    if (more := len(columns["term"]) - MOST_TERMS) > 0:
        rows.append([f"and {more:,} more"] + [""] * (len(columns) - 1))
    return [list(columns), *rows]


def _variances(
    predictor: "RolePredictor", link_noise: float, is_noise_known: bool
) -> tuple[list[list[str]], dict[str, str]]:
    """The table, and each grouping's intraclass correlation at the features' means."""
    roles, rows, between = predictor.roles, [], {}
    for g, ids in enumerate(roles.groupings):
        names, (prior,) = prior_of(predictor, g)
        deviations, group = np.sqrt(prior.diagonal().clip(min=0)), roles.name(ids.columns)
        correlations = prior / (np.outer(deviations, deviations) + 1e-300)
        is_correlated = np.abs(np.tril(correlations, -1)).max() > 1e-9
        for j, (name, deviation) in enumerate(zip(names, deviations, strict=True)):
            paired = " ".join(
                f"{round(r, 2) + 0.0:5.2f}" for r in correlations[j, : j * is_correlated]
            )
            rows.append(
                ["" if j else group, name, f"{deviation**2:.4g}", f"{deviation:.4g}", paired]
            )
        term = predictor.model.effects(g, roles.design.width)
        between[group] = term.basis[:, 0] @ term.prior[0] @ term.basis[:, 0]
    scale = "" if predictor.model.likelihood.is_quadratic else "on the link's scale"
    scale = "known, at the mean weight" if is_noise_known else scale
    rows.append(["noise", scale, f"{link_noise:.4g}", f"{link_noise**0.5:.4g}", ""])
    width = 4 + any(row[4] for row in rows)
    header, total = ["of", "term", "variance", "sd", "correlation"], sum(between.values())
    shares = ", ".join(f"{name} {own / (total + link_noise):.3f}" for name, own in between.items())
    return [row[:width] for row in [header, *rows]], {
        "intraclass correlation": shares
    } if shares else {}


def _cell(column: str, value: Any) -> str:
    if column in TEXT_COLUMNS:
        return as_text(value)
    if np.isnan(value):
        return "-"
    if column == "p":
        return f"{value:.2g}" if value >= LEAST_P else f"<{LEAST_P}"
    return f"{value:.1f}" if column == "df" else f"{value:.4g}"
