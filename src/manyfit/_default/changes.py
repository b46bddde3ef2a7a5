"""Putting single series' changes back into what validation predicted."""

from dataclasses import replace

from manyfit._default.calibrate import HeldOut
from manyfit._default.study import Split, Study
from manyfit._typing import Floats


def with_changes(held_out: HeldOut, study: Study, splits: list[Split]) -> HeldOut:
    """Each fold gets those that had shown themselves in its training rows."""
    changes, time = study.changes, study.inputs.time
    if changes is None or time is None:
        return held_out

    def changed(means: Floats) -> Floats:
        every = study.offset * 0.0
        every[held_out.rows] = means
        for split in splits:
            known = changes.known_by(time[split.train].max())
            every[split.test] = known.applied(every[split.test], study.inputs.take(split.test))
        return every[held_out.rows]

    return replace(held_out, predictions={k: changed(v) for k, v in held_out.predictions.items()})
