"""Sparse coding, subspace and separate learning as the number of tasks grows."""

import numpy as np
from matplotlib.figure import Figure

from manyfit._app.reproduce import Result, new_figure
from manyfit._estimators.linear.estimators import MultiTaskRegressor
from manyfit._typing import Array
from manyfit.datasets._sparse_coded import make_sparse_coded_tasks
from manyfit.sharing._base import Sharing
from manyfit.sharing._dictionary import Dictionary
from manyfit.sharing._independent import Independent

PANELS = {"training_tasks": "Training tasks", "new_tasks": "New tasks, with the atoms held fixed"}


def run(quick: bool = False) -> Result:
    """Every method's radius or ridge is tuned; the number of atoms is the true one."""
    n_tasks = [20, 60] if quick else [25, 50, 100, 200, 400, 800]
    n_new, n_repeats, n_atoms = (20, 1, 3) if quick else (200, 2, 10)
    kinds = {
        "Sparse coding": Dictionary(n_atoms, alpha=0.0),
        "Subspace": Dictionary(n_atoms, "subspace", alpha=0.0),
        "Separate": Independent(),
    }
    errors = np.empty((n_repeats, len(kinds), len(n_tasks), len(PANELS)))
    for seed in range(n_repeats):
        X, y, coef, _ = make_sparse_coded_tasks(
            n_tasks[-1] + n_new, n_atoms=n_atoms, random_state=seed
        )
        for number, kind in enumerate(kinds.values()):
            errors[seed, number] = [_errors(kind, X, y, coef, size, n_new) for size in n_tasks]
    mean = errors.mean(axis=0)
    numbers: dict[str, object] = {
        panel: dict(zip(kinds, mean[:, :, number], strict=True))
        for number, panel in enumerate(PANELS)
    }
    numbers |= {"n_tasks": n_tasks, "n_new": n_new, "n_atoms": n_atoms, "n_repeats": n_repeats}
    figures = ", ".join(
        f"{name.lower()} {old:.3f} ({new:.3f})"
        for name, (old, new) in zip(kinds, mean[:, -1], strict=True)
    )
    summary = f"Squared error of the weights with {n_tasks[-1]} tasks (on new tasks): {figures}."
    return Result(_figure(n_tasks, list(kinds), errors), numbers, summary)


def _errors(
    kind: Sharing, X: Array, y: Array, coef: Array, n_tasks: int, n_new: int
) -> tuple[float, float]:
    """The weights' squared error, on the first tasks after `fit` and the last after `adapt`."""
    old, new = X[:, 0] < n_tasks, X[:, 0] >= len(coef) - n_new
    model = MultiTaskRegressor(
        0, kind, fit_shared=False, fit_intercept=False, standardize=False, task_weight="equal"
    )
    model = model.fit(X[old], y[old]).adapt(X[new], y[new])
    squares = ((model.coef_ - coef[model.tasks_.astype(int)]) ** 2).sum(axis=1)
    return float(squares[:n_tasks].mean()), float(squares[n_tasks:].mean())


def _figure(n_tasks: list[int], names: list[str], errors: Array) -> Figure:
    """Lines are means over the repeats, and bands their range."""
    figure = new_figure()
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, title, panel in zip(panels, PANELS.values(), np.moveaxis(errors, 3, 0), strict=True):
        for name, marker, values in zip(names, "os^", panel.swapaxes(0, 1), strict=True):
            axes.plot(n_tasks, values.mean(axis=0), marker=marker, label=name)
            axes.fill_between(n_tasks, values.min(axis=0), values.max(axis=0), alpha=0.15)
        axes.set(title=title, xlabel="Training tasks, of 10 rows each", xscale="log", yscale="log")
        axes.set_xticks(n_tasks, map(str, n_tasks))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
    panels[0].set_ylabel("Squared error of the weights")
    panels[0].legend()
    return figure
