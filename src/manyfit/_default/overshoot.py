"""A cap for means under a log link, where one far feature can multiply them without end."""

from dataclasses import replace

import numpy as np

from manyfit._default.limits import LEAST_ROWS
from manyfit._default.member import Member
from manyfit._default.study import Study

WILD = 2.0  # times the largest y


def find_cap(study: Study, members: list[Member]) -> float:
    """The largest y over its exposure, if many rows have it or a held-out mean passed it wildly."""
    if study.has_time or study.likelihood.link != "log":  # a forecast has a `Ceiling`
        return np.inf
    size = np.exp(study.inputs.offset)
    most = float(np.max(study.y / size))
    is_wild = any((member.means[:, 0] / size > WILD * most).any() for member in members)
    is_plain = np.count_nonzero(study.y / size == most) >= LEAST_ROWS
    return most if (is_wild or is_plain) and most > 0 else np.inf


def capped(member: Member, study: Study, cap: float) -> Member:
    """With no mean above the cap, however it is validated."""
    if cap == np.inf or member.likelihood.link != "log":
        return member
    over = np.log((member.means / cap).clip(1e-300, 1e300)) - study.inputs.offset[:, None]
    on_levels, reweighted = member.on_levels, member.reweighted

    def on_capped_levels(*arguments: object) -> Member | None:
        again = on_levels and on_levels(*arguments)  # type: ignore[arg-type]
        return again and capped(again, study, cap)

    return replace(
        member, links=member.links - over.clip(min=0), on_levels=on_levels and on_capped_levels,
        reweighted=reweighted and (lambda weight: capped(reweighted(weight), study, cap)),
    )  # fmt: skip
