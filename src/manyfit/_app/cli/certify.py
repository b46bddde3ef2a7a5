"""manyfit certify."""

import numpy as np

from manyfit import bounds
from manyfit._app.cli import console, saved
from manyfit._app.cli.options import Reading
from manyfit._app.files.columns import read_ids
from manyfit._loading import load
from manyfit._predictors import predictor_of


def run(
    *, model: str, file: str, target: tuple[str, ...], held_out: bool, delta: float,
    y_range: tuple[float, float] | None, groups: str | None, independent_rows: bool,
    reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    estimator = load(model)
    sheet, X, y = saved.read_labelled(predictor_of(estimator), file, reading, target)
    labels = np.arange(X.height) if independent_rows else None
    if groups is not None:
        labels = read_ids(sheet, sheet.column(groups, "--groups")).to_numpy()
    certificate = bounds.certify(
        estimator, X, y, held_out=held_out, delta=delta, y_range=y_range, groups=labels
    )
    if as_json:
        console.say_json(certificate.to_dict())
    else:
        console.say(str(certificate))
