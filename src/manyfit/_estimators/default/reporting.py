"""What a fit tells its user: the summary, the table of members, and its held-out rows."""

from dataclasses import dataclass

import numpy as np

from manyfit._default.calibrate import HeldOut, Outcome
from manyfit._default.members import baselines
from manyfit._default.study import Study
from manyfit._estimators.default.prepare import Prepared
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import KNOWN, NEW, Model
from manyfit._predictors.summary import Summary
from manyfit._predictors.wide_summary import ALONE
from manyfit._table.blocks import SparseColumns, text_columns
from manyfit._table.roles import Roles
from manyfit._typing import Floats, Ints

SAMPLE_ROWS = 1000  # over which the terms' variances are taken
TITLES = {"model": "manyfit", "alone": ALONE, "linear": "the linear model", **baselines.TITLES}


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
    errors = _errors(study, model, outcome.held_out)
    new = {g: _errors(study, model, own)["model"] for g, own in outcome.new_levels.items()}
    has_noise = (
        isinstance(model.likelihood, NumericLikelihood) and model.likelihood.noise is not None
    )
    return Summary(
        n_rows - prepared.n_left_out,
        _roles(roles),
        {roles.name(ids.columns): len(ids.index) for ids in roles.groupings},
        model.loss,
        None
        if not has_noise
        else "shared"
        if model.noise_ratios is model.sizes is None
        else "task",
        dict(blend(model, KNOWN)),
        dict(blend(model, NEW)),
        _variance_shares(roles, study, model, outcome.held_out),
        model.likelihood.metric,
        {TITLES[name]: errors[name] for name in TITLES if name in errors},
        new.get(0),
        [*prepared.notes, *outcome.notes],
        {roles.name(roles.groupings[g].columns): error for g, error in new.items() if g},
    )


def blend(model: Model, case: int) -> list[tuple[str, float]]:
    """Each member's name and share, largest first."""
    shares = model.shares[case] / (model.shares[case].sum() or 1.0)
    order = np.argsort(-shares, kind="stable")
    return [(model.members[j].name, float(shares[j])) for j in order if shares[j] > 0]


def results(prepared: Prepared, outcome: Outcome) -> dict[str, list[str] | Floats]:
    """The estimator's `cv_results_`."""
    study, roles = prepared.study, prepared.roles
    cases = {g: f"levels of {roles.name(ids.columns)}" for g, ids in enumerate(roles.groupings)}
    named: dict[int | None, str] = {**cases, None: "rows", 0: "tasks"}  # type: ignore[dict-item]
    return {
        "member": [tried.member.name for tried in outcome.tried],
        "held_out": [named[tried.grouping] for tried in outcome.tried],
        "mean_test_loss": np.array([tried.error(study.y, study.weight) for tried in outcome.tried]),
        "weight": np.array([tried.share for tried in outcome.tried]),
    }


def _errors(study: Study, model: Model, held_out: HeldOut | None) -> dict[str, float]:
    if held_out is None:
        return {}
    y, weight = study.given_y[held_out.rows], study.weight[held_out.rows]
    found = held_out.predictions.items()
    return {name: model.likelihood.error(y, mean, weight) for name, mean in found}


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
        "time": [*map(name, roles.time_columns)],
        "exposure": [] if roles.exposure is None else [name(roles.exposure)],
        "trials": [] if roles.trials is None else [name(roles.trials)],
        "numbers": [name(f.column) for f in plain if f.levels is None and f.column not in dates],
        "dates": [name(f.column) for f in plain if f.column in dates],
        "categories": [name(f.column) for f in plain if f.levels is not None],
        "text": [*map(name, text_columns(roles.blocks))],
        "sparse": [
            f"{len(block.sources):,} columns that are mostly zero"
            for block in roles.blocks
            if isinstance(block, SparseColumns)
        ],
    }


def _variance_shares(
    roles: Roles, study: Study, model: Model, held_out: HeldOut | None
) -> dict[str, float]:
    """On the link's scale, in the member whose posterior speaks for the model."""
    rows = np.linspace(0, len(study) - 1, min(len(study), SAMPLE_ROWS)).astype(int)
    inputs, links, unknown = study.inputs.take(rows), dict[str, Floats](), {}
    for term in model.anchor_terms:
        sources = term.by_source(inputs)
        for source, link in sources.items():
            if isinstance(source, str):
                name = source
            else:
                name = " x ".join(roles.name(roles.groupings[g].columns) for g in source)
            if len(sources) == 1 and name != "features":  # shrunk effects vary less than true ones
                unknown[name] = term.variance(inputs).mean()
            links[name] = links.get(name, 0.0) + link
    variances = {
        name: link.var(axis=0).mean() + unknown.get(name, 0.0) for name, link in links.items()
    }
    fitted = sum(links.values()) + inputs.offset[:, None]
    variances["noise"] = model.likelihood.link_noise(study.y[rows, None], fitted)
    if model.blends_means and held_out and held_out.errors and model.likelihood.is_quadratic:
        # A curve or a drift can pass through the noise, but what it misses in new rows counts too.
        errors = held_out.errors
        missed = model.likelihood.working(errors.y, errors.link)[0] - errors.link
        variances["noise"] = max(variances["noise"], np.mean(missed**2) - sum(unknown.values()))
    total = sum(variances.values()) or 1.0
    return {name: float(variance / total) for name, variance in variances.items()}
