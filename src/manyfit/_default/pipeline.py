"""The default: propose members, validate them on common folds, blend them, and calibrate."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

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
from manyfit._default.contest import Contest, Proposer
from manyfit._default.dependence import find_surprises
from manyfit._default.folds import with_level_splits
from manyfit._default.limits import find_ceiling, find_range
from manyfit._default.member import Member
from manyfit._default.members import PROPOSERS
from manyfit._default.overshoot import capped, find_cap
from manyfit._default.shares import Shares, find_shares, fold_numbers
from manyfit._default.sizes import rescaled
from manyfit._default.spread import with_spread
from manyfit._default.study import Split, Study
from manyfit._model.excess import Excess
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.limits import UNLIMITED
from manyfit._model.model import BlendMember, Model
from manyfit._model.terms.base import variance_sum
from manyfit._progress import part

RESCALED = "Tasks differ in size, so each was fitted, and has its effects, in units of its own."


def fit_default(
    study: Study, splits: list[Split], shared: str, noise: str,
    proposers: Sequence[Proposer] = PROPOSERS,
) -> Outcome:  # fmt: skip
    if not splits:  # a single row
        splits = [Split(np.ones(len(study), bool), np.arange(len(study)))]
    study = rescaled(study, splits)
    splits, level_splits = with_level_splits(study, splits)
    contest = Contest(study, splits, shared, noise)
    for turn, propose in enumerate(proposers):
        contest.report = part(study.report, turn, len(proposers) + 1)
        for member in propose(contest):  # one by one, so that the proposer sees how they fare
            contest.members.append(member)
    study.report("Blending", len(proposers) / (len(proposers) + 1))
    return _assemble(contest, level_splits)


def _assemble(contest: Contest, level_splits: dict[int, list[Split]]) -> Outcome:
    study, splits = contest.study, contest.splits
    cap = find_cap(study, contest.members) if contest.may_grow_trees else np.inf
    contest.members = [capped(member, study, cap) for member in contest.members]
    members = [m for m in contest.members if m.has_trees or contest.shared != "trees"]
    known = find_shares(study, members or contest.members, splits)

    def among(some: list[Member]) -> Shares:
        return known if some == known.members else find_shares(study, some, splits, like=known)

    relearned = among([m for m in known.members if not m.knows_tasks])
    anchor = min((m for m in relearned.members if m.has_posterior), key=relearned.behind)
    new = {
        g: _for_new_levels(contest, known, anchor, g, folds) for g, folds in level_splits.items()
    }
    factors = [g for g in new if g]
    # With too few tasks to hold any out, a new one gets what the posterior says of it.
    cases = [known, relearned, new.get(0) or among([anchor]), *(new[g] for g in factors)]
    if study.has_time:
        cases.append(among([m for m in relearned.members if not m.only_forecasts]))

    is_numeric = isinstance(known.likelihood, NumericLikelihood)
    likelihood = anchor.likelihood if is_numeric else known.likelihood
    held_out, ratios, weight = with_noise(
        study, splits, likelihood, known.blend, anchor, contest.noise
    )
    compared = {m.baseline: m.means for m in contest.members if m.baseline}
    if contest.may_grow_trees:
        compared["linear"] = among([m for m in contest.members if not m.has_trees]).means()
    if (alone := [m for m in contest.members if not m.borrows]) != contest.members:
        compared["alone"] = among(alone).means()

    used = [m for m in known.members if m is anchor or any(case.share(m.name) for case in cases)]
    spread, has_spread = None, likelihood.link != "logit" and study.inputs.trials is None
    for member in (m for m in contest.members if m.clues is not None and has_spread):
        used += [member] * (member not in used)
        held_out, spread = with_spread(held_out, member, used.index(member))
    fitted = [member.finish(weight) for member in used]
    posterior, new_levels = fitted[used.index(anchor)], {}
    for g, found in new.items():
        variance = variance_sum(posterior.terms, study.inputs.as_new(g))
        unsure = replace(anchor, variance=np.broadcast_to(variance, study.offset.shape))
        new_levels[g] = held_out_rows(study, level_splits[g], likelihood, found.blend, unsure)[0]
    if is_numeric and anchor.noise_ratios is not None:  # each fold had a noise of its own
        likelihood = posterior.likelihood
    calibrations = [held_out.calibration]
    for g in [0, *factors]:
        validated = new_levels[g].calibration if g in new_levels else None
        calibrations.append(
            for_new_level(study, g, posterior.terms, likelihood, held_out.calibration, validated)
        )
    excess, unknown = None, study.for_new_tasks
    if study.excess is not None:
        excess = Excess.learn(study.excess, study.y * study.units[:, 0], study.weight)
    if unknown is not None:  # validation knew more of its tasks, so it can claim no error
        fitted = [replace(own, terms=[*own.terms, unknown(own.terms)]) for own in fitted]
        new_levels.pop(0, None)
    model = Model(
        likelihood.name,
        asdict(likelihood),  # type: ignore[call-overload]
        [
            BlendMember(member.name, own.terms, own.likelihood if is_numeric else None)
            for member, own in zip(used, fitted, strict=True)
        ],
        shares=np.array([[case.share(member.name) for member in used] for case in cases]),
        intercepts=np.array([case.intercept for case in cases]),
        anchor=used.index(anchor),
        relearned=np.zeros(len(study.task_sizes)),
        averages=not is_numeric,
        noise_ratios=ratios if posterior.noise_ratios is None else posterior.noise_ratios,
        calibrations=tuple(calibrations),
        new_levels=tuple(factors),
        sizes=study.sizes,
        range=UNLIMITED if held_out.errors is None else find_range(study, held_out.errors),
        n_rows=float(study.weight.sum()),
        excess=excess,
        cap=cap,
        changes=study.changes,
        spread=spread,
    )
    if is_numeric and study.inputs.trials is None:
        grid = contest.grids[-1] if contest.grids else None
        model = replace(model, certain=find_certain(study, contest.closures, grid))
    if study.changes is not None:
        given = study.changes.applied(study.y[:, None] * study.units, study.inputs)
        model = replace(model, range=model.range.admitting(given))
    if study.has_time:
        model = _with_time(replace(model, past_case=len(cases) - 1), study, splits, held_out)
    tried = [
        Tried(member, g, found.share(member.name), units_for(study, g))
        for g, found in [(None, known), *new.items()]
        for member in found.members
    ]
    factor = 1.0 if excess is None else excess.factor
    held_out = held_out.beside(compared).as_given(study.units[held_out.rows], model.range, factor)
    held_out = with_changes(held_out, study, splits)
    new_levels = {
        g: own.as_given(units_for(study, g)[own.rows], model.range, factor)
        for g, own in new_levels.items()
    }
    notes = [] if study.sizes is None else [RESCALED]
    return Outcome(model, posterior.covariance, tried, held_out, new_levels, notes)


def _with_time(model: Model, study: Study, splits: list[Split], held_out: HeldOut) -> Model:
    assert study.inputs.time is not None
    model = replace(model, last_time=float(study.inputs.time.max()))
    if held_out.scores is None:
        return model
    ceiling = find_ceiling(study, splits) if model.likelihood.link == "log" else None
    surprises = find_surprises(study, splits, held_out.rows, held_out.scores)
    return replace(model, ceiling=ceiling, surprises=surprises)


def _for_new_levels(
    contest: Contest, known: Shares, anchor: Member, grouping: int, splits: list[Split]
) -> Shares:
    """On folds of whole levels, or on the rows of the common folds whose levels were new."""
    study, common = contest.study, contest.splits
    members, is_tested = [], fold_numbers(splits) >= 0
    is_done = any(splits[0].train is split.train for split in common)
    is_done = is_done and all(member.is_held_out[is_tested].all() for member in known.members)
    for member in known.members:
        # What failed known tasks may still suit new ones. With a time, that is dear to find out.
        may_surprise = grouping == 0 and not (member.has_trees and study.has_time)
        is_worth = known.share(member.name) or member is anchor or member.baseline or may_surprise
        again = None
        if is_done:
            again = replace(member, links=np.where(is_tested[:, None], member.links, np.nan))
        elif member.on_levels and is_worth:
            again = member.on_levels(grouping, splits)
        if again is not None:
            members.append(replace(again, name=member.name, prior=member.prior))
    return find_shares(study, members, splits, grouping, known)
