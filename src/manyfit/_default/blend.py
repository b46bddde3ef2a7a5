"""A blend: the members' shares in each case that a row can be."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._default.contest import Contest
from manyfit._default.member import Member
from manyfit._default.shares import Shares, find_shares, fold_numbers
from manyfit._default.study import Split
from manyfit._typing import Floats


@dataclass(frozen=True)
class Blend:
    known: Shares
    relearned: Shares  # for a task whose rows came after the fit
    new: dict[int, Shares]  # for the unseen levels of each grouping that was validated so
    level_splits: dict[int, list[Split]]  # on which
    cases: list[Shares]  # all of them, in the order of `Model.shares`
    anchor: Member  # the best that has a posterior, which speaks for the model
    compared: dict[str, Floats]  # the held-out means of the baselines and of lesser blends

    @classmethod
    def find(cls, contest: Contest, level_splits: dict[int, list[Split]]) -> Self:
        study, splits, tried = contest.study, contest.splits, contest.members
        allowed = [m for m in tried if m.is_nonlinear or contest.shared != "trees"]
        known = find_shares(study, allowed or tried, splits)

        def among(some: list[Member]) -> Shares:
            return known if some == known.members else find_shares(study, some, splits, like=known)

        relearned = among([m for m in known.members if not m.knows_tasks])
        anchor = min((m for m in relearned.members if m.has_posterior), key=relearned.behind)
        new = {
            g: _for_new_levels(contest, known, anchor, g, own) for g, own in level_splits.items()
        }
        # With too few tasks to hold any out, a new one gets what the posterior says of it.
        cases = [known, relearned, new.get(0) or among([anchor]), *(new[g] for g in new if g)]
        if study.has_time:  # for the past
            cases.append(among([m for m in relearned.members if not m.only_forecasts]))
        compared = {m.baseline: m.means for m in tried if m.baseline}
        if contest.may_grow_trees:
            compared["linear"] = among([m for m in tried if not m.is_nonlinear]).means()
        if (alone := [m for m in tried if not m.borrows]) != tried:
            compared["alone"] = among(alone).means()
        return cls(known, relearned, new, level_splits, cases, anchor, compared)

    @property
    def factors(self) -> list[int]:
        """Those whose new levels have a case."""
        return [g for g in self.new if g]

    @property
    def used(self) -> list[Member]:
        return [
            member
            for member in self.known.members
            if member is self.anchor or any(case.share(member.name) for case in self.cases)
        ]


def _for_new_levels(
    contest: Contest, known: Shares, anchor: Member, grouping: int, splits: list[Split]
) -> Shares:
    """On folds of whole levels, or on the rows of the common folds whose levels were new."""
    study, common = contest.study, contest.splits
    members, is_tested = list[Member](), fold_numbers(splits) >= 0
    is_done = any(splits[0].train is split.train for split in common)
    is_done = is_done and all(member.is_held_out[is_tested].all() for member in known.members)
    linear = next(member for member in known.members if member.has_posterior)
    for member in known.members:
        # What failed known tasks may still suit new ones. With a time, that is dear to find out.
        may_surprise = grouping == 0 and not (member.is_nonlinear and study.has_time)
        is_plain = member.baseline or member in (anchor, linear)
        is_worth = known.share(member.name) or is_plain or may_surprise
        again = None
        if is_done and (member.on_levels or member.knows_tasks):
            again = replace(member, links=np.where(is_tested[:, None], member.links, np.nan))
        elif member.on_levels and is_worth:
            again = member.on_levels(grouping, splits)
        # For a new task, each task's mean or last value is only the constant again.
        if again and not any(np.array_equal(again.links, m.links, True) for m in members):
            members.append(replace(again, name=member.name, prior=member.prior))
    return find_shares(study, members, splits, grouping, known)
