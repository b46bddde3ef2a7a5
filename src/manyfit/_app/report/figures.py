"""The page's figures, as SVG images with captions."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context, style
from matplotlib.figure import Figure
from scipy import sparse

from manyfit import bounds, plot
from manyfit._app.report.evidence import Evidence
from manyfit._app.report.rivals import MODEL
from manyfit._app.report.verdict import BASELINES
from manyfit._estimators.linear import LinearEstimator
from manyfit._rows.build import Rows
from manyfit._rows.scaling import Scaling, moments
from manyfit._typing import Array
from manyfit.model_selection._compare import POOLED, SEPARATE
from manyfit.plot._canvas import GREY, INK, NothingToDraw
from manyfit.plot._gains import draw_gains

SIZE = (5.0, 3.6)  # inches: legible both in half a wide page and across a phone
SAMPLE_CELLS, MOST_FEATURES = 2_000_000, 2000
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "manyfit",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "axes.edgecolor": GREY,
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
}
Drawing = tuple[str, str, Callable[..., Any]]  # a title, a caption, and a function of `ax`


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    address: str


def pictures(model: Any, rows: Rows, evidence: Evidence | None) -> list[Picture]:
    """Every figure that applies to this model."""
    drawings = [*_gains(evidence, np.bincount(rows.task, minlength=rows.n_tasks))]
    drawings += [*_of_model(model), *_of_theory(model, rows)]
    made = []
    with style.context("default"), rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for title, caption, draw in drawings:
            figure = Figure(figsize=SIZE, layout="constrained")
            try:
                draw(ax=figure.subplots())
            except NothingToDraw:
                continue
            made.append(Picture(title, caption, _address(figure)))
    return made


def _address(figure: Figure) -> str:
    buffer = io.BytesIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", dpi=200, metadata=metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _gains(evidence: Evidence | None, sizes: Array) -> Iterator[Drawing]:
    if evidence is None or len(sizes) == 1:
        return
    validation = evidence.validation
    for name, baseline in ((SEPARATE, "a model of its own"), (POOLED, "the pooled model")):
        gains = validation.task_errors(name) - validation.task_errors(MODEL)
        yield (
            f"Gain over {BASELINES[name]}",
            f"Each point is a task. Above the line it did better than with {baseline}.",
            partial(draw_gains, validation.layout.index.labels, sizes, gains, "Error saved"),
        )


def _of_model(model: Any) -> list[Drawing]:
    return [
        (
            "Coefficient map",
            "Red raises the prediction and blue lowers it. A row of one colour is an effect that "
            "all tasks have in common. Up to 20 features are shown, the strongest first.",
            partial(plot.coefficient_map, model),
        ),
        (
            "Map of tasks",
            "Tasks that lie close together have similar weights. The outermost are named.",
            partial(plot.task_map, model),
        ),
        (
            "Spectrum",
            "How the differences between the tasks' weights divide among directions. A few tall "
            "bars mean that the tasks differ in a few ways only.",
            partial(plot.spectrum, model),
        ),
        (
            "Learned directions",
            "What each direction is made of. Along it, the weights of features with the same sign "
            "rise and fall together.",
            partial(plot.directions, model),
        ),
        (
            "Validation path",
            "The settings that the fit tried; lower is better. A ring marks a value that it uses, "
            "and a percentage a share of a blend. Bands and bars are one standard error.",
            partial(plot.validation_path, model),
        ),
    ]


def _of_theory(model: Any, rows: Rows) -> Iterator[Drawing]:
    is_linear = isinstance(model, LinearEstimator) and model.kernel_ is None
    if is_linear and rows.n_tasks > 1 and 1 < rows.X.shape[1] <= MOST_FEATURES:
        yield (
            "What more tasks could buy, in theory",
            "Maurer and Pontil's bound for tasks of this mean size with these inputs, standardised "
            "and scaled to length 1, at a radius of 1. Above 1 it says nothing. It shows what "
            "shrinks as tasks are added, and is no guarantee for this model.",
            partial(_draw_bound, rows),
        )


def _draw_bound(rows: Rows, ax: Any) -> None:
    sample = rows.X[:: 1 + rows.X.shape[0] * rows.X.shape[1] // SAMPLE_CELLS]
    sample = sample.toarray() if sparse.issparse(sample) else sample
    scaling = Scaling.standard(*moments(sample, np.ones(len(sample))), center=True)
    sample = (sample - scaling.center) * scaling.factor
    lengths = np.linalg.norm(sample, axis=1, keepdims=True)
    if not lengths.any():
        raise NothingToDraw("The features are constant.")
    cov_norm = bounds.covariance_norms(sample / np.where(lengths, lengths, 1.0)).cov_norm
    n_tasks = np.geomspace(max(rows.n_tasks / 30, 2), rows.n_tasks * 100, 60)
    plot.bound_curves(
        bounds.trace_norm_bound, n_tasks=n_tasks, n_rows=max(len(rows.y) / rows.n_tasks, 1),
        radius=1, cov_norm=min(cov_norm, 1.0), label="bound", ax=ax,
    )  # fmt: skip
    ax.axvline(rows.n_tasks, color=INK, linewidth=0.8, label="this table")
    ax.legend(frameon=False, fontsize=8)
