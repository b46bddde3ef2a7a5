"""What a plain mixed model's table could not tell, in the user's terms."""

import numpy as np

from manyfit._checks import preview, warn
from manyfit._methods.mixed.problem import MixedFit
from manyfit._table.roles import Roles

COLLINEAR = (
    "Other columns can stand in for {}, so those weights are not identified; drop one of the "
    "collinear columns."
)
SEPARATED = (
    "The targets are perfectly separated along {}, so those weights are not identified and have no "
    "finite estimate; use slopes='auto', which shrinks them."
)
UNBOUNDED = (
    "The levels of {} alone all but separate the targets, so that variance is not identified and "
    "its size means nothing; if each level has one target, fit one row a level."
)
CONFOUNDED = (
    "The variance of {} is not identified, since another term or the noise can stand in for it; "
    "drop that grouping or some of its slopes."
)
UNREPLICATED = (
    "The effects of {} are not identified, since a grouping has too few levels to tell them from "
    "its own; they have no interval and no p-value."
)


def report_unidentified(roles: Roles, fit: MixedFit) -> list[str]:
    """Warn, and return notes."""
    names, groupings = roles.term_names(), [roles.name(ids.columns) for ids in roles.groupings]
    found, is_open, is_lost = (
        fit.unidentified,
        np.ones(len(names), bool),
        np.zeros(len(names), bool),
    )
    if fit.sampling is not None:  # one empty cell leaves many of the design's own columns open
        terms = roles.design.to_user().T
        is_open = ~fit.sampling.is_estimable(terms)
        is_lost[1:] = (np.isnan(fit.sampling.df(terms)) & ~is_open)[1:]
    causes = {
        COLLINEAR: [names[j] for j in found.collinear if is_open[j]],
        SEPARATED: [names[j] for j in found.separated if is_open[j]],
        UNREPLICATED: [names[j] for j in np.flatnonzero(is_lost)],
        CONFOUNDED: [groupings[g] for g in found.variances],
        UNBOUNDED: [groupings[g] for g in found.unbounded],
    }
    notes = [text.format(preview(items)) for text, items in causes.items() if items]
    if notes:
        warn(" ".join(notes))
    return notes
