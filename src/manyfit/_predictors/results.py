"""Tables of estimates, in the library that X came in."""

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from manyfit._checks import check_share
from manyfit._typing import Array, Floats, Ints, UserTable


def estimates(
    estimate: Floats, variance: Floats, coverage: float, df: Floats | None = None
) -> dict[str, Array]:
    """With `df` the intervals follow Student's law, and there are p-values."""
    check_share("coverage", coverage)
    estimate, se = estimate.ravel(), np.sqrt(variance.ravel().clip(min=0))
    if df is None:
        half = NormalDist().inv_cdf((1 + coverage) / 2) * se
        return {"estimate": estimate, "se": se, "lower": estimate - half, "upper": estimate + half}
    from scipy.special import stdtr, stdtrit

    half = stdtrit(df, (1 + coverage) / 2) * se
    return {
        "estimate": estimate, "se": se, "df": df, "lower": estimate - half,
        "upper": estimate + half, "p": 2 * stdtr(df, -np.abs(estimate) / (se + 1e-300)),
    }  # fmt: skip


def class_column(labels: Array | None, output: Ints) -> dict[str, Array]:
    return {"class": labels[output]} if labels is not None and output.any() else {}


def frame(columns: Iterable[tuple[str, UserTable]], library: str) -> UserTable:
    from manyfit._table.frames import make_frame  # only a table of results needs narwhals

    names, values = zip(*columns, strict=True)
    return make_frame(names, values, library)
