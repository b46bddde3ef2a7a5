"""What was done to the data, what looked wrong in it, and what the model is."""

from collections.abc import Sequence

import numpy as np

from manyfit import plot
from manyfit._app.files.sheet import count
from manyfit._app.report.content import Picture, Section
from manyfit._app.report.subject import Subject
from manyfit._predictors import CellPredictor, LinearPredictor
from manyfit.plot._canvas import name_of


def facts(
    subject: Subject, notes: Sequence[str], warnings: Sequence[str], model: Sequence[str]
) -> Section:
    """`model` has the lines that describe the model."""
    answer = "The fit gave no warnings. These are its notes."
    if warnings:
        answer = f"Please look at {'the warning' if len(warnings) == 1 else 'the warnings'} first."
    points = [*(f"Warning: {sentence}" for sentence in warnings), *notes, *_data(subject), *model]
    path = Picture(
        "The settings that were tried",
        "Lower is better. A ring marks a value that the model uses, and a percentage a share of a "
        "blend. Bands and bars are one standard error.",
        lambda ax: plot.validation_path(subject.estimator, ax=ax),
    )
    return Section(
        "What was done to the data?",
        answer,
        points=[name_of(point) for point in points],
        pictures=[path] if isinstance(subject.model, LinearPredictor) else [],
    )


def _data(subject: Subject) -> list[str]:
    sizes, model = subject.sizes, subject.model
    span = count(sizes.max(), "row")
    if sizes.min() < sizes.max():
        span = f"{sizes.min():,} to {span}, with a median of {np.median(sizes):,g}"
    points = [f"Each task has {span}."]
    if model.is_wide:
        points.append("Each column of the target is a task; its empty cells are left out.")
    if isinstance(model, CellPredictor):
        points.append("All columns are ids. Here each id in the first one counts as a task.")
    return points
