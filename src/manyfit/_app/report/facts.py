"""What was done to the data, what looked wrong in it, and what the model is."""

from collections.abc import Sequence

import numpy as np

from manyfit import plot
from manyfit._app.files.sheet import count
from manyfit._app.report.content import Picture, Section
from manyfit._app.report.subject import Subject
from manyfit.plot._canvas import name_of


def estimates(subject: Subject) -> Section | None:
    """The tables of a model in which nothing was chosen from the data."""
    summary = subject.summary
    if summary is None or not summary.tables:
        return None
    tables = [
        [[name_of(cell) for cell in row] for row in ([title, *rows[0][1:]], *rows[1:])]
        for title, rows in summary.tables.items()
    ]
    return Section(
        "What are the estimates?",
        "This is a plain mixed model: nothing was chosen or blended, so its tests can be used.",
        points=[
            name_of(f"{name[0].upper()}{name[1:]}: {text}.") for name, text in summary.fit.items()
        ],
        tables=tables,
    )


def facts(
    subject: Subject, notes: Sequence[str], warnings: Sequence[str], model: Sequence[str]
) -> Section:
    """`model` has the lines that describe the model."""
    answer = "The fit gave no warnings. These are its notes."
    if warnings:
        answer = f"Please look at {'the warning' if len(warnings) == 1 else 'the warnings'} first."
    points = [*(f"Warning: {sentence}" for sentence in warnings), *notes, *_data(subject), *model]
    path = Picture(
        "What the fit tried",
        "Lower is better. A ring or a blue point marks what the model uses, and a percentage a "
        "share of a blend. Any bands and bars are one standard error.",
        lambda ax: plot.validation_path(subject.estimator, ax=ax),
    )
    return Section(
        "What was done to the data?",
        answer,
        points=[name_of(point) for point in points],
        pictures=[path],
    )


def _data(subject: Subject) -> list[str]:
    sizes = subject.sizes
    span = count(sizes.max(), "row")
    if sizes.min() < sizes.max():
        span = f"{sizes.min():,} to {span}, with a median of {np.median(sizes):,g}"
    points = [f"Each {subject.noun} has {span}."] * (len(sizes) > 1)
    if subject.model.is_wide:
        points.append("A target's empty cells are left out, and the rest of their rows is used.")
    if subject.has_only_ids:
        points.append("All columns are ids. Here each id in the first one counts as a task.")
    return points
