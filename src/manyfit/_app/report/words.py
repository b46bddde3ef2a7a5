"""The words of a text that move the prediction most."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from manyfit._app.report.content import Picture
from manyfit._app.report.subject import Subject
from manyfit.plot._canvas import BLUE, GREY, ORANGE, NothingToDraw, literal, name_of

_ROWS, _N_WORDS, _LEAST_ROWS = 1000, 9, 3


def words(subject: Subject, column: str) -> Picture:
    return Picture(
        f"Words of {name_of(column)}",
        f"What each word adds to a row that has it, on average. Those in fewer than {_LEAST_ROWS} "
        "rows of a sample are left out, so the page quotes no single text.",
        partial(_draw, subject, column),
        (5.0, 4.0),
    )


def _draw(subject: Subject, column: str, ax: Axes) -> None:
    """Past two classes, for the commonest."""
    X, classes, label = subject.X[subject.sample.row[:_ROWS]], subject.model.classes, None
    unit = f"Change in {'the logarithm of ' * subject.model.has_log_link}{literal(subject.target)}"
    if classes is not None:
        place = 1 if len(classes) == 2 else subject.cells.truth.sum(axis=0).argmax()
        label = classes.tolist()[place]
        unit = f"Change in the log odds of {literal(subject.target, 16)} = {literal(label, 12)}"
    parts = subject.quiet.explain(X, label=label, words=True).filter(column=column)
    means = parts.group_by("word").agg(pl.mean("part"), n=pl.len())
    means = means.filter(pl.col("n") >= _LEAST_ROWS).sort("part", "word")
    if means.is_empty():
        raise NothingToDraw
    if means.height > 2 * _N_WORDS:
        means = pl.concat([means.head(_N_WORDS), means.tail(_N_WORDS)])
    sizes = means["part"].to_numpy()
    ax.barh(range(len(sizes)), sizes, 0.7, color=np.where(sizes > 0, BLUE, ORANGE))
    ax.set_yticks(range(len(sizes)), [literal(word, 18) for word in means["word"]], fontsize=8)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set(xlabel=unit, ylim=(-0.7, len(sizes) - 0.3))
