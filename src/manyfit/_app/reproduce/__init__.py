"""The experiments of the two sources, one module each.

An experiment's module defines one function::

    def run(quick: bool = False) -> Result:
        figure = new_figure()
        figure.subplots().plot(n_tasks, errors)
        return Result(figure, {"n_tasks": n_tasks, "error": errors}, "The error falls to 0.08.")

It draws its data from `manyfit.datasets` with fixed seeds, finishes within two minutes, and
neither prints nor writes. With `quick` it takes the same steps on a problem small enough for a
test. This module imports only the standard library, so that listing the names is instant.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The module of an experiment is its name with underscores.
EXPERIMENTS = {
    "half-spaces": "Error of multitask and separate learning, with the single-task lower bound",
    "phase-diagram": "Where multitask learning of half-spaces wins, proved and measured",
    "excess-risk": "Excess risk against tasks and rows, beside Theorem 1 and the Kakade rate",
    "random-matrices": "The random-matrix inequalities against simulation",
    "sparse-coding": "Sparse coding, subspace and separate learning, on training and new tasks",
    "missing-pixels": "A dictionary learned from images with missing pixels",
    "tensor-completion": "Tensor completion under the trace norm and the convex envelope",
    "zero-shot": "Tasks with no rows, predicted by multilinear sharing",
    "subcategories": "Latent subcategories under dataset bias",
}


@dataclass(frozen=True)
class Result:
    """What an experiment found.

    Attributes
    ----------
    figure : matplotlib.figure.Figure
        Made by `new_figure`. Without pyplot it needs no display and no closing.
    numbers : mapping
        The settings and everything drawn, under readable keys, to be written as JSON. Values are
        numbers, text, NumPy arrays, or lists and mappings of those.
    summary : str
        A sentence or two with the measured headline figures, for the terminal.
    """

    figure: "Figure"
    numbers: Mapping[str, object]
    summary: str = ""


def new_figure(width: float = 9.0, height: float = 3.8) -> "Figure":
    """An empty figure of this size in inches, which lays out its own axes."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def run(name: str, quick: bool = False) -> Result:
    """Import the experiment called `name` and run it."""
    if name not in EXPERIMENTS:
        raise ValueError(f"There is no experiment {name!r}; choose from {', '.join(EXPERIMENTS)}.")
    result: Result = import_module(f"{__name__}.{name.replace('-', '_')}").run(quick=quick)
    return result
