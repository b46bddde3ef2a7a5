"""From validated members to a model: shares, each task's noise, and calibrated intervals."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from manyfit._default.baselines import means
from manyfit._default.noise import LEAST_EVIDENCE, Errors, learn_task_noise
from manyfit._default.shares import find_shares
from manyfit._default.study import Member, Study
from manyfit._model.calibration import Calibration
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import NEW, BlendMember, Model
from manyfit._model.terms.base import variance_sum
from manyfit._typing import Floats, Ints

HARMLESS = 1e-3  # in log likelihood a row
HEAD_START = 0.1  # is added to each share for known tasks, to give its prior for new ones


@dataclass(frozen=True)
class HeldOut:
    """Rows that some fold held out, and what was predicted for them then."""

    rows: Ints
    predictions: dict[str, Floats]  # "model" and the baselines: (n, 1) means, or probabilities
    errors: Errors | None = None  # of a regression
    noise_ratios: Floats | None = None  # each row's
    calibration: Calibration = field(default_factory=Calibration)
    fold: Ints | None = None  # of a forecast: which fold each row was in

    def interval(self, coverage: float) -> Floats:
        assert self.errors is not None
        own, ratios = self.errors, self.noise_ratios
        likelihood = own.likelihood if ratios is None else own.likelihood.scaled(ratios[:, None])
        scores = self.calibration.scores(coverage)
        return np.hstack([likelihood.quantile(z, own.link, own.variance) for z in scores])


@dataclass(frozen=True)
class Outcome:
    model: Model
    covariance: Floats | None  # of the shared weights, if they are linear
    tried: list[tuple[Member, bool, float]]  # each member, whether it is for new tasks, its share
    held_out: HeldOut | None = None
    held_out_tasks: HeldOut | None = None
    notes: list[str] = field(default_factory=list)


def assemble(
    study: Study, members: list[Member], for_new_tasks: list[Member], noise: str,
    baselines: dict[str, Floats],
) -> Outcome:  # fmt: skip
    """`members` were validated on rows of known tasks.

    `for_new_tasks` holds some of them again, under the same names, as validated on whole tasks.
    """
    known = find_shares(study, members)
    updatable = [member for member in members if not member.knows_tasks]
    relearned = (
        known if len(updatable) == len(members) else find_shares(study, updatable, known.likelihood)
    )
    anchor = updatable[int(relearned.losses.argmin())]
    new, is_numeric = relearned, isinstance(known.likelihood, NumericLikelihood)
    names = [member.name for member in members]
    if for_new_tasks:
        # A few dozen tasks tell members apart poorly, so what served known tasks has a head start.
        claims = [m.prior * (HEAD_START + known.shares[names.index(m.name)]) for m in for_new_tasks]
        tilted = [replace(m, prior=own) for m, own in zip(for_new_tasks, claims, strict=True)]
        new = find_shares(study, tilted, None if is_numeric else known.likelihood, study.task)
    shares = np.zeros((3, len(members)))
    for case, (own, found) in enumerate(
        [(members, known), (updatable, relearned), (for_new_tasks or updatable, new)]
    ):
        shares[case, [names.index(member.name) for member in own]] = found.shares

    likelihood = anchor.likelihood if is_numeric else known.likelihood
    held_out, ratios, weight = with_noise(study, likelihood, known.links, anchor, baselines, noise)
    held_out_tasks = None
    used = [j for j, member in enumerate(members) if shares[:, j].any() or member is anchor]
    fitted = [members[j].finish(weight) for j in used]
    place = used.index(members.index(anchor))
    if for_new_tasks:
        unseen = study.inputs.as_new_tasks()
        variance = np.broadcast_to(variance_sum(fitted[place].terms, unseen), study.offset.shape)
        held_out_tasks = held_out_rows(study, likelihood, new.links, variance, {}, "shared")[0]
    model = Model(
        likelihood.name, asdict(likelihood),  # type: ignore[call-overload]
        [BlendMember(names[j], own.terms) for j, own in zip(used, fitted, strict=True)],
        shares[:, used], np.array([found.intercept for found in (known, relearned, new)]), place,
        np.zeros(len(study.task_sizes)), True, ratios,
        (held_out.calibration, (held_out_tasks or held_out).calibration),
    )  # fmt: skip
    tried = [(m, False, share) for m, share in zip(members, known.shares, strict=True)]
    tried += [(m, True, shares[NEW, names.index(m.name)]) for m in for_new_tasks]
    return Outcome(model, fitted[place].covariance, tried, held_out, held_out_tasks)


def with_noise(
    study: Study, likelihood: Likelihood, averaged: Floats, anchor: Member,
    baselines: dict[str, Floats], noise: str,
) -> tuple[HeldOut, Floats | None, Floats]:  # fmt: skip
    """The held-out rows, each task's noise ratio, and the weights with which to fit all rows.

    A noisy task's rows count for less, unless that predicts worse. It does where the tasks that err
    most are those with the largest effects, which must not be shrunk further.
    """
    held_out, ratios = held_out_rows(study, likelihood, averaged, anchor.variance, baselines, noise)
    weight = _reweighted(study, likelihood, ratios)
    if weight is study.weight or anchor.reweighted is None:
        return held_out, ratios, weight
    again, rows = anchor.reweighted(weight), held_out.rows
    old, new = (
        likelihood.value(study.y[rows, None], own.averaged[rows]) for own in (anchor, again)
    )
    if noise != "task" and np.average(new - old, 0, study.weight[rows])[0] > HARMLESS:
        return held_out, ratios, study.weight
    averaged = averaged + again.averaged - anchor.averaged
    held_out, ratios = held_out_rows(study, likelihood, averaged, again.variance, baselines, "task")
    return held_out, ratios, _reweighted(study, likelihood, ratios)


def held_out_rows(
    study: Study, likelihood: Likelihood, averaged: Floats, variance: Floats,
    baselines: dict[str, Floats], noise: str,
) -> tuple[HeldOut, Floats | None]:  # fmt: skip
    """What validation says of a model with these held-out links, and its tasks' noise ratios."""
    rows = np.flatnonzero(~np.isnan(averaged[:, 0] + variance[:, 0]))
    averaged, variance = averaged[rows], variance[rows]
    others = {name: own[rows] for name, own in baselines.items()}
    if not isinstance(likelihood, NumericLikelihood):
        return HeldOut(rows, {"model": means(likelihood, averaged, variance), **others}), None
    link, n_tasks = likelihood.centre(averaged, variance), len(study.task_sizes)
    errors = Errors(
        likelihood,
        study.y[rows, None],
        link,
        variance,
        study.weight[rows],
        study.task[rows] % n_tasks,
    )
    ratios = own = None
    if noise != "shared" and likelihood.noise is not None and n_tasks > 1:
        found = learn_task_noise(errors, n_tasks)
        if noise == "task" or found.evidence > LEAST_EVIDENCE:
            ratios, own = found.ratios, found.without_own_row
    mean = means(likelihood if own is None else likelihood.scaled(own[:, None]), averaged, variance)
    calibration = Calibration.learn(errors.scores(own), errors.weight)
    return HeldOut(rows, {"model": mean, **others}, errors, own, calibration), ratios


def _reweighted(study: Study, likelihood: Likelihood, ratios: Floats | None) -> Floats:
    """The noise of a count is only a part of its variance, so its rows keep their weights."""
    if ratios is None or getattr(likelihood, "is_discrete", False):
        return study.weight
    return study.weight / ratios[study.task]
