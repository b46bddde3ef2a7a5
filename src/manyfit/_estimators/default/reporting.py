"""What a fit tells its user: the summary, the table of members, and its held-out rows."""

from dataclasses import dataclass

import numpy as np

from manyfit._checks import preview, warn
from manyfit._default.assembly import HeldOut, Outcome
from manyfit._default.baselines import measure
from manyfit._default.study import Study
from manyfit._estimators.default.prepare import Prepared
from manyfit._methods.mixed.problem import Unidentified
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import KNOWN, NEW, Model
from manyfit._model.terms.base import Parts
from manyfit._model.terms.drift import Drift
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.interaction import Interaction
from manyfit._predictors.summary import Summary
from manyfit._table.roles import Roles
from manyfit._typing import Floats, Ints

SAMPLE_ROWS = 1000  # over which the terms' variances are taken
TITLES = {
    "model": "manyfit",
    "linear": "the linear model",
    "pooled": "one linear model for all tasks",
    "separate": "a linear model for each task",
    "last": "each task's last value",
    "season": "each task's value a season before",
}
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


@dataclass(frozen=True)
class HeldOutRows:
    """The rows that validation held out, and what was predicted for them without them."""

    rows: Ints  # positions in X
    predictions: dict[str, Floats]  # of "model" and the baselines: means, or classes' probabilities
    source: HeldOut

    @classmethod
    def of(cls, held_out: HeldOut | None, origin: Ints) -> "HeldOutRows | None":
        if held_out is None:
            return None
        found = held_out.predictions.items()
        predictions = {name: own[:, 0] if own.shape[1] == 1 else own for name, own in found}
        return cls(origin[held_out.rows], predictions, held_out)

    def interval(self, coverage: float = 0.9) -> Floats:
        """(n, 2), for a regression."""
        return self.source.interval(coverage)


def summarize(prepared: Prepared, outcome: Outcome, n_rows: int) -> Summary:
    roles, study, model = prepared.roles, prepared.study, outcome.model
    metric, errors = _errors(study, model, outcome.held_out)
    has_noise = (
        isinstance(model.likelihood, NumericLikelihood) and model.likelihood.noise is not None
    )
    return Summary(
        n_rows,
        _roles(roles),
        {roles.name(ids.columns): len(ids.index) for ids in roles.groupings},
        model.loss,
        None if not has_noise else "shared" if model.noise_ratios is None else "task",
        dict(blend(model, KNOWN)),
        dict(blend(model, NEW)),
        _variance_shares(roles, study, model),
        metric,
        {TITLES[name]: errors[name] for name in TITLES if name in errors},
        _errors(study, model, outcome.held_out_tasks)[1].get("model"),
        [*prepared.notes, *outcome.notes],
    )


def blend(model: Model, case: int) -> list[tuple[str, float]]:
    """Each member's name and share, largest first."""
    shares = model.shares[case] / (model.shares[case].sum() or 1.0)
    order = np.argsort(-shares, kind="stable")
    return [(model.members[j].name, float(shares[j])) for j in order if shares[j] > 0]


def results(study: Study, outcome: Outcome) -> dict[str, list[str] | Floats]:
    """The estimator's `cv_results_`."""
    losses = []
    for member, _, _ in outcome.tried:
        rows = np.flatnonzero(~np.isnan(member.links[:, 0]))
        likelihood = member.likelihood
        mean = likelihood.mean(*likelihood.averaged(member.links[rows], member.variance[rows]))
        losses.append(measure(likelihood, study.y[rows], mean, study.weight[rows])[1])
    return {
        "member": [member.name for member, _, _ in outcome.tried],
        "held_out": ["tasks" if is_new else "rows" for _, is_new, _ in outcome.tried],
        "mean_test_loss": np.array(losses),
        "weight": np.array([share for _, _, share in outcome.tried]),
    }


def report_unidentified(roles: Roles, found: Unidentified) -> list[str]:
    """Warn, and return notes."""
    names, groupings = roles.term_names(), [roles.name(ids.columns) for ids in roles.groupings]
    causes = {
        COLLINEAR: [names[j] for j in found.collinear],
        SEPARATED: [names[j] for j in found.separated],
        CONFOUNDED: [groupings[g] for g in found.variances],
        UNBOUNDED: [groupings[g] for g in found.unbounded],
    }
    notes = [text.format(preview(items)) for text, items in causes.items() if items]
    if notes:
        warn(" ".join(notes))
    return notes


def _errors(study: Study, model: Model, held_out: HeldOut | None) -> tuple[str, dict[str, float]]:
    metric, errors = "error", {}
    for name, mean in held_out.predictions.items() if held_out else []:
        assert held_out is not None
        known = ~np.isnan(mean[:, 0])
        if known.any():
            rows = held_out.rows[known]
            metric, errors[name] = measure(
                model.likelihood, study.y[rows], mean[known], study.weight[rows]
            )
    return metric, errors


def _roles(roles: Roles) -> dict[str, list[str]]:
    name = roles.schema.name
    plain = sorted(
        (f for f in roles.features if f.part is None and f.column != roles.time),
        key=lambda f: f.column,
    )
    dates = {feature.column for feature in roles.table_features if feature.part}
    return {
        "task": [roles.name(ids.columns) for ids in roles.groupings if ids.role == "task"],
        "factors": [roles.name(ids.columns) for ids in roles.groupings if ids.role != "task"],
        "time": [] if roles.time is None else [name(roles.time)],
        "exposure": [] if roles.exposure is None else [name(roles.exposure)],
        "numbers": [name(f.column) for f in plain if f.levels is None and f.column not in dates],
        "dates": [name(f.column) for f in plain if f.column in dates],
        "categories": [name(f.column) for f in plain if f.levels is not None],
    }


def _variance_shares(roles: Roles, study: Study, model: Model) -> dict[str, float]:
    """On the link's scale, in the member whose posterior speaks for the model."""
    rows = np.linspace(0, len(study) - 1, min(len(study), SAMPLE_ROWS)).astype(int)
    inputs, links, unknown = study.inputs.take(rows), {}, {}
    for term in model.anchor_terms:
        name = "features"
        if isinstance(term, Drift):
            parts = Parts.zeros(inputs, study.n_outputs)
            term.explain(inputs, parts)
            for g, ids in enumerate(roles.groupings):
                links[roles.name(ids.columns)] = parts.levels[..., g]
            links["time"] = parts.time + parts.baseline
            links[name] += parts.design.sum(axis=2)
            continue
        if isinstance(term, Interaction):
            name = " x ".join(roles.name(roles.groupings[s.grouping].columns) for s in term.sides)
        if isinstance(term, Effects):
            name = roles.name(roles.groupings[term.grouping].columns)
            unknown[name] = term.variance(inputs).mean()
        links[name] = links.get(name, 0.0) + term.predict(inputs)
    variances = {
        name: link.var(axis=0).mean() + unknown.get(name, 0.0) for name, link in links.items()
    }
    fitted = sum(links.values()) + inputs.offset[:, None]
    variances["noise"] = model.likelihood.link_noise(study.y[rows, None], fitted)
    total = sum(variances.values()) or 1.0
    return {name: float(variance / total) for name, variance in variances.items()}
