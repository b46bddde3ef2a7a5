"""Successes in trials. A model is fitted to their shares, and its results become counts."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from manyfit._default.calibrate import HeldOut, Outcome
from manyfit._default.pilot import LEAST_ROWS, Pilot, sample_of
from manyfit._default.study import Study
from manyfit._model.likelihoods.binomial import Binomial
from manyfit._model.limits import Range

LARGEST_VARIANCE = 10.0  # of a row's own effect


def weighed_by_trials(study: Study, is_plain: bool, keeps_trials: bool) -> Study:
    """Each row weighs as much as its trials tell. Unless it `keeps_trials`, y stays a share.

    The plain model takes trials to be independent, as R does. Real ones seldom are.
    """
    trials = study.inputs.trials
    if trials is None:
        return study

    def weighed(likelihood: Binomial) -> Study:
        independent = likelihood.independent(trials)
        typical = float(np.average(independent, weights=study.weight))
        weight = study.weight * independent / typical
        return replace(study, weight=weight, likelihood=replace(likelihood, trials=typical))

    found = weighed(Binomial())
    if not is_plain and len(study) >= LEAST_ROWS and trials.max() > 1:
        found = weighed(_overdispersed(sample_of(found)))
    return found if keeps_trials else replace(found, inputs=replace(study.inputs, trials=None))


def _overdispersed(sample: Study) -> Binomial:
    """With the variance of a row's own effect at which held-out errors are as large as expected."""
    assert sample.inputs.trials is not None and isinstance(sample.likelihood, Binomial)
    pilot, trials = Pilot.fit(sample, sample.likelihood), sample.inputs.trials[:, None]
    slope = (pilot.means * (1 - pilot.means)).clip(min=1e-12)
    squares = (pilot.y - pilot.means) ** 2

    def ratios(variance: float) -> np.ndarray:
        return squares / (slope / trials + (pilot.variance + variance) * slope**2 * (trials > 1))

    allowed = 1 + 2 * (2 / len(sample)) ** 0.5
    if ratios(0.0).mean() < allowed:
        return Binomial()
    variance = LARGEST_VARIANCE
    if ratios(variance).mean() < 1:
        variance = brentq(lambda own: ratios(own).mean() - 1, 0.0, variance, rtol=1e-6)
    between = variance * float(slope.mean())
    return Binomial(row_variance=variance, correlation=between / (1 + between))


def as_counted(outcome: Outcome, study: Study, keeps_trials: bool) -> tuple[Outcome, Study]:
    """What was found on `weighed_by_trials(study)`, and the study, in the user's terms."""
    trials, y, likelihood = study.inputs.trials, study.y, outcome.model.likelihood
    if trials is None:
        return outcome, study
    assert isinstance(likelihood, Binomial)
    if (sampling := outcome.sampling) is not None:
        # The fit gave every row the binomial coefficient of a typical one.
        fitted = trials / likelihood.trials * likelihood.normalizer(y)
        change = study.weight @ (likelihood.of_trials(trials).normalizer(y * trials) - fitted)
        outcome = replace(
            outcome, sampling=replace(sampling, objective=float(sampling.objective + change))
        )
    if not keeps_trials:
        return outcome, replace(study, weight=study.weight * trials)

    def counted(held_out: HeldOut) -> HeldOut:
        found = held_out.predictions.items()
        counts = {name: own.clip(0, 1) * trials[held_out.rows, None] for name, own in found}
        return replace(held_out, predictions=counts, range=Range(0.0))

    outcome = replace(
        outcome, model=replace(outcome.model, range=Range(0.0)),
        tried=[replace(tried, units=trials[:, None]) for tried in outcome.tried],
        held_out=outcome.held_out and counted(outcome.held_out),
        new_levels={grouping: counted(own) for grouping, own in outcome.new_levels.items()},
    )  # fmt: skip
    return outcome, replace(study, y=(y * trials).round())
