"""Several frames of results as one."""

from collections.abc import Sequence

import narwhals.stable.v2 as nw

from manyfit._typing import UserTable


def stack_frames(frames: Sequence[UserTable], name: str, labels: Sequence[str | int]) -> UserTable:
    """One below the other, after a first column with each one's label. Rows keep their index."""
    each = [nw.from_native(frame, eager_only=True) for frame in frames]
    while any(name in frame.columns for frame in each):
        name += "_"
    labelled = [
        frame.with_columns(nw.lit(label).alias(name)).select(name, *frame.columns)
        for frame, label in zip(each, labels, strict=True)
    ]
    return nw.concat(labelled, how="diagonal").to_native()
