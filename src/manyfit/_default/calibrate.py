"""What held-out rows say of a blend: its errors, each task's noise, and its intervals."""

from dataclasses import dataclass, field, replace

import numpy as np

from manyfit._default.member import Member, means
from manyfit._default.noise import LEAST_EVIDENCE, Errors, learn_task_noise
from manyfit._default.shares import fold_numbers
from manyfit._default.study import Split, Study
from manyfit._model.calibration import Calibration
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.limits import UNLIMITED, Range
from manyfit._model.model import Model
from manyfit._model.sampling import Sampling
from manyfit._model.terms.base import Term, predict_sum, variance_sum
from manyfit._typing import Floats, Ints

HARMLESS = 1e-3  # in log likelihood a row
SAMPLE_ROWS = 500


@dataclass(frozen=True)
class HeldOut:
    """Rows that some fold held out, and what was predicted for them then."""

    rows: Ints
    predictions: dict[str, Floats]  # "model" and the baselines: (n, 1) means, or probabilities
    errors: Errors | None = None  # of a regression
    noise_ratios: Floats | None = None  # each row's
    calibration: Calibration = field(default_factory=Calibration)
    fold: Ints | None = None  # of a forecast: which fold each row was in
    scores: Floats | None = None  # of each y in its distribution, before calibration
    units: Floats | float = 1.0  # (n, 1): what takes `errors` to the user's y
    range: Range = UNLIMITED

    def beside(self, others: dict[str, Floats]) -> "HeldOut":
        """With the means of other models too, which are given for all the study's rows."""
        found = {name: own[self.rows] for name, own in others.items()}
        return replace(self, predictions=self.predictions | found)

    def as_given(self, units: Floats, limits: Range, factor: float = 1.0) -> "HeldOut":
        """In the user's units, inside the target's range, and with the means times `factor`."""
        found = {name: own * units * factor for name, own in self.predictions.items()}
        found |= {name: limits.clip(found[name]) for name in ("model", "linear") if name in found}
        return replace(self, predictions=found, units=units, range=limits)

    def interval(self, coverage: float) -> Floats:
        assert self.errors is not None
        own, ratios = self.errors, self.noise_ratios
        likelihood = own.likelihood if ratios is None else own.likelihood.scaled(ratios[:, None])
        scores = self.calibration.scores(coverage)
        ends = np.hstack([likelihood.quantile(z, own.link, own.variance) for z in scores])
        return self.range.clip(ends * self.units)


@dataclass(frozen=True)
class Tried:
    member: Member
    grouping: int | None  # whose whole levels were held out, if any
    share: float
    units: Floats | float = 1.0  # what takes its means to the user's y

    def error(self, y: Floats, weight: Floats) -> float:
        rows, means = self.member.is_held_out, self.member.means * self.units
        return self.member.likelihood.error(y[rows], means[rows], weight[rows])


def units_for(study: Study, grouping: int | None) -> Floats:
    """Each row's size, as it is known when this grouping's level is new."""
    return study.sizes.of(np.full(len(study), -1)) if study.sizes and grouping == 0 else study.units


@dataclass(frozen=True)
class Outcome:
    model: Model
    covariance: Floats | None  # of the shared weights, if they are linear
    tried: list[Tried]
    held_out: HeldOut | None = None
    new_levels: dict[int, HeldOut] = field(default_factory=dict)  # by the grouping held out
    notes: list[str] = field(default_factory=list)
    sampling: Sampling | None = None  # of the plain mixed model


def with_noise(
    study: Study, splits: list[Split], likelihood: Likelihood, blend: Floats, anchor: Member,
    noise: str,
) -> tuple[HeldOut, Floats | None, Floats]:  # fmt: skip
    """The held-out rows, each task's noise ratio, and the weights with which to fit all rows.

    A noisy task's rows count for less, unless that predicts worse. It does where the tasks that err
    most are those with the largest effects, which must not be shrunk further.
    """
    held_out, ratios = held_out_rows(study, splits, likelihood, blend, anchor, noise)
    weight = _reweighted(study, likelihood, ratios)
    if weight is study.weight or anchor.reweighted is None:
        return held_out, ratios, study.weight
    again, rows = anchor.reweighted(weight), held_out.rows
    old, new = (
        likelihood.value(study.y[rows, None], own.averaged[rows]) for own in (anchor, again)
    )
    if noise != "task" and np.average(new - old, 0, study.weight[rows])[0] > HARMLESS:
        return held_out, ratios, study.weight
    assert isinstance(likelihood, NumericLikelihood)
    move = likelihood.link_for(again.means) - likelihood.link_for(anchor.means)
    blend = likelihood.from_link(likelihood.link_for(blend) + move)
    held_out, ratios = held_out_rows(study, splits, likelihood, blend, again, "task")
    return held_out, ratios, _reweighted(study, likelihood, ratios)


def held_out_rows(
    study: Study, splits: list[Split], likelihood: Likelihood, blend: Floats, anchor: Member,
    noise: str = "shared",
) -> tuple[HeldOut, Floats | None]:  # fmt: skip
    """What validation says of a blend as unsure as `anchor`, and its tasks' noise ratios."""
    rows = np.flatnonzero(~np.isnan(blend[:, 0] + anchor.variance[:, 0]))
    blend, variance = blend[rows], anchor.variance[rows]
    fold = fold_numbers(splits)[rows] if splits[0].is_forward else None
    if not isinstance(likelihood, NumericLikelihood):
        return HeldOut(rows, {"model": means(likelihood, blend, variance)}, fold=fold), None
    n_tasks, weight = len(study.task_sizes), study.weight[rows]
    link, task = likelihood.link_around(blend, variance), study.task[rows] % n_tasks
    errors = Errors(likelihood, study.y[rows, None], link, variance, weight, task)
    if study.inputs.trials is not None:  # a row counts once, and its y is its own count
        trials, weight = study.inputs.trials[rows, None], np.ones(len(rows))
        counts = (errors.y * trials).round()
        errors = replace(errors, likelihood=likelihood.of_trials(trials), y=counts, weight=weight)
    ratios, own = None, None if anchor.noise_ratios is None else anchor.noise_ratios[rows]
    if noise != "shared" and likelihood.noise is not None and n_tasks > 1 and not anchor.has_noise:
        found = learn_task_noise(errors, n_tasks)
        if noise == "task" or found.evidence > LEAST_EVIDENCE:
            ratios, own = found.ratios, found.without_own_row
    scores = errors.scores(own)
    calibration = Calibration.learn(scores, weight)
    if fold is not None:  # which way the forecasts erred is an accident of those few periods
        calibration = Calibration.learn(np.append(scores, -scores), np.tile(weight, 2))
    return HeldOut(rows, {"model": blend}, errors, own, calibration, fold, scores), ratios


def for_new_level(
    study: Study, grouping: int, terms: list[Term], likelihood: Likelihood, known: Calibration,
    validated: Calibration | None = None,
) -> Calibration:  # fmt: skip
    """That of a grouping's new levels, allowing for how few were seen."""
    if not isinstance(likelihood, NumericLikelihood) or not study.n_levels:
        return known
    rows = slice(None, None, len(study) // SAMPLE_ROWS + 1)
    inputs, count = study.inputs.take(rows), study.n_levels[grouping]
    link = inputs.offset[:, None] + predict_sum(terms, inputs)
    noise = likelihood.link_noise(study.y[rows, None], link)
    between = variance_sum(terms, inputs.as_new(grouping)).mean() + noise * count / len(study)
    share = float(between / (between + noise))
    return (validated or known).after_few(count, share, validated is not None)


def _reweighted(study: Study, likelihood: Likelihood, ratios: Floats | None) -> Floats:
    """The noise of a count is only a part of its variance, so its rows keep their weights."""
    if ratios is None or getattr(likelihood, "is_discrete", False):
        return study.weight
    return study.weight / ratios[study.task]
