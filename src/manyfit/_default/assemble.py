"""From a blend to a model: its members on all rows, its intervals, and its limits."""

from dataclasses import asdict, replace

import numpy as np

from manyfit._default.blend import Blend
from manyfit._default.calibrate import (
    HeldOut,
    Outcome,
    Tried,
    for_new_level,
    held_out_rows,
    units_for,
    with_noise,
)
from manyfit._default.certain import find_certain
from manyfit._default.changes import with_changes
from manyfit._default.contest import Contest
from manyfit._default.dependence import find_surprises
from manyfit._default.limits import find_ceiling, find_range
from manyfit._default.member import Fitted
from manyfit._default.spread import with_spread
from manyfit._default.study import Study
from manyfit._model.calibration import Calibration
from manyfit._model.excess import Excess
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import BlendMember, Model
from manyfit._model.terms.base import variance_sum

RESCALED = "Tasks differ in size, so each was fitted, and has its effects, in units of its own."


def assemble(contest: Contest, blend: Blend, cap: float) -> Outcome:
    study, anchor, used = contest.study, blend.anchor, blend.used
    is_numeric = isinstance(study.likelihood, NumericLikelihood)
    likelihood = anchor.likelihood if is_numeric else blend.known.likelihood
    held_out, ratios, weight = with_noise(
        study, contest.splits, likelihood, blend.known.blend, anchor, contest.noise
    )
    spread, has_spread = None, likelihood.link != "logit" and study.inputs.trials is None
    for member in (m for m in contest.members if m.clues is not None and has_spread):
        used += [member] * (member not in used)
        held_out, spread = with_spread(held_out, member, used.index(member))
    fitted = [member.finish(weight) for member in used]
    posterior = fitted[used.index(anchor)]
    new_levels, calibrations = _new_levels(study, blend, likelihood, posterior, held_out)
    if is_numeric and anchor.noise_ratios is not None:  # each fold had a noise of its own
        likelihood = posterior.likelihood
    if (unknown := study.for_new_tasks) is not None:
        fitted = [replace(own, terms=[*own.terms, unknown(own.terms)]) for own in fitted]
        new_levels.pop(0, None)  # validation knew more of its tasks, so it can claim no error
    model = Model(
        likelihood.name,
        asdict(likelihood),  # type: ignore[call-overload]
        [
            BlendMember(member.name, own.terms, own.likelihood if is_numeric else None)
            for member, own in zip(used, fitted, strict=True)
        ],
        shares=np.array([[case.share(member.name) for member in used] for case in blend.cases]),
        intercepts=np.array([case.intercept for case in blend.cases]),
        anchor=used.index(anchor),
        relearned=np.zeros(len(study.task_sizes)),
        averages=not is_numeric,
        noise_ratios=ratios if posterior.noise_ratios is None else posterior.noise_ratios,
        calibrations=calibrations,
        new_levels=tuple(blend.factors),
        n_rows=float(study.weight.sum()),
        cap=cap,
        spread=spread,
    )
    model = _with_time(_as_given(model, contest, held_out), contest, held_out)
    factor = 1.0 if model.excess is None else model.excess.factor

    def as_given(rows: HeldOut, grouping: int | None) -> HeldOut:
        return rows.as_given(units_for(study, grouping)[rows.rows], model.range, factor)

    tried = [
        Tried(member, g, found.share(member.name), units_for(study, g))
        for g, found in [(None, blend.known), *blend.new.items()]
        for member in found.members
    ]
    return Outcome(
        model, posterior.covariance, tried,
        with_changes(as_given(held_out.beside(blend.compared), None), study, contest.splits),
        {g: as_given(rows, g) for g, rows in new_levels.items()},
        [] if study.sizes is None else [RESCALED],
    )  # fmt: skip


def _new_levels(
    study: Study, blend: Blend, likelihood: Likelihood, posterior: Fitted, known: HeldOut
) -> tuple[dict[int, HeldOut], tuple[Calibration, ...]]:
    """Their held-out rows by grouping, and all the model's calibrations."""
    found, calibrations = {}, [known.calibration]
    for g, shares in blend.new.items():
        variance = variance_sum(posterior.terms, study.inputs.as_new(g))
        unsure = replace(blend.anchor, variance=np.broadcast_to(variance, study.offset.shape))
        found[g] = held_out_rows(study, blend.level_splits[g], likelihood, shares.blend, unsure)[0]
    for g in [0, *blend.factors]:
        validated = found[g].calibration if g in found else None
        calibrations.append(
            for_new_level(study, g, posterior.terms, likelihood, known.calibration, validated)
        )
    return found, tuple(calibrations)


def _as_given(model: Model, contest: Contest, held_out: HeldOut) -> Model:
    """With all that takes a regression's blend back to the user's y."""
    study = contest.study
    if held_out.errors is None:
        return model
    y, limits = study.y[:, None] * study.units, find_range(study, held_out.errors)
    if study.changes is not None:
        limits = limits.admitting(study.changes.applied(y, study.inputs))
    if study.excess is not None:
        model = replace(model, excess=Excess.learn(study.excess, y[:, 0], study.weight))
    if study.inputs.trials is None:
        grid = contest.grids[-1] if contest.grids else None
        model = replace(model, certain=find_certain(study, contest.closures, grid))
    return replace(model, sizes=study.sizes, changes=study.changes, range=limits)


def _with_time(model: Model, contest: Contest, held_out: HeldOut) -> Model:
    study, splits = contest.study, contest.splits
    if study.inputs.time is None or not study.has_time:
        return model
    model = replace(
        model, last_time=float(study.inputs.time.max()), past_case=len(model.shares) - 1
    )
    if held_out.scores is None:
        return model
    ceiling = find_ceiling(study, splits) if model.likelihood.link == "log" else None
    surprises = find_surprises(study, splits, held_out.rows, held_out.scores)
    return replace(model, ceiling=ceiling, surprises=surprises)
