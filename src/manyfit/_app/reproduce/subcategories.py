"""Latent subcategories under dataset bias: four methods, on data sets seen and not seen."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from manyfit._app.reproduce import Result, new_figure
from manyfit._estimators.subcategories import LatentSubcategoryClassifier
from manyfit._typing import Array
from manyfit.datasets import make_biased_subcategories

METHODS: dict[str, dict[str, Any]] = {
    "pooled SVM": {"n_subcategories": 1},
    "undoing-bias SVM": {"task": 0, "n_subcategories": 1},
    "pooled subcategories": {},
    "subcategories with offsets": {"task": 0},
}
N_TASKS, N_ROWS, N_FEATURES = 4, 150, 2


def run(quick: bool = False) -> Result:
    biases, n_draws = ([0.5], 1) if quick else ([0.0, 0.5, 1.0, 1.5], 10)
    accuracy = np.array(
        [[_accuracies(bias, seed) for seed in range(n_draws)] for bias in biases]
    ).mean(axis=1)  # (bias, method, seen or new)
    figure = new_figure(11.0, 3.8)
    picture, *panels = figure.subplots(1, 3)
    _draw_boundary(picture)
    titles = "New rows of the training data sets", "A data set never seen"
    for ax, title, values in zip(panels, titles, accuracy.T, strict=True):
        for name, curve in zip(METHODS, values, strict=True):
            ax.plot(biases, curve, marker="o", label=name)
        ax.set(title=title, xlabel="Size of the shifts", ylabel="Accuracy", ylim=(0.4, 1.0))
    panels[0].legend(frameon=False, loc="lower left", fontsize=9)
    numbers = {
        "n_training_tasks": N_TASKS - 1,
        "n_rows": N_ROWS,
        "n_draws": n_draws,
        "bias": biases,
        "accuracy_seen": dict(zip(METHODS, accuracy[..., 0].T, strict=True)),
        "accuracy_new": dict(zip(METHODS, accuracy[..., 1].T, strict=True)),
    }
    middle, last = accuracy[biases.index(0.5), :, 1], accuracy[-1, :, 0]
    summary = (
        f"With shifts of 0.5, accuracy on a data set never seen is {middle[3]:.2f}, against "
        f"{middle[0]:.2f} for a linear SVM. With shifts of {biases[-1]}, it is {last[3]:.2f} on "
        f"the data sets seen, and {last[2]:.2f} without offsets."
    )
    return Result(figure, numbers, summary)


def _draw(bias: float, seed: int) -> tuple[Array, Array, Array, Array]:
    """X, y, the training rows, and the rows of the data set that is left out."""
    X, y, _ = make_biased_subcategories(
        N_TASKS, 2 * N_ROWS, N_FEATURES, bias=bias, random_state=seed
    )
    new = X[:, 0] == N_TASKS - 1
    return X, y, ~new & (np.arange(len(y)) % (2 * N_ROWS) < N_ROWS), new


def _accuracies(bias: float, seed: int) -> list[list[float]]:
    X, y, train, new = _draw(bias, seed)
    results = []
    for params in METHODS.values():
        columns = X if "task" in params else X[:, 1:]
        model = LatentSubcategoryClassifier(unseen="ignore", tol=1e-3, **params)
        model.fit(columns[train], y[train])
        results.append([model.score(columns[rows], y[rows]) for rows in (~new & ~train, new)])
    return results


def _draw_boundary(ax: Axes) -> None:
    X, y, train, new = _draw(0.5, 0)
    model = LatentSubcategoryClassifier(task=0, alpha=0.01, task_alpha=0.01, unseen="ignore")
    model.fit(X[train], y[train])
    ticks = np.linspace(-9, 9, 150)
    grid = np.reshape(np.meshgrid(ticks, ticks), (2, -1)).T
    for task in range(N_TASKS):
        scores = model.decision_function(np.column_stack([np.full(len(grid), task), grid]))
        width, color = (2.0, "black") if task == N_TASKS - 1 else (0.7, "0.6")
        ax.contour(
            ticks, ticks, scores.reshape(len(ticks), -1), [0], linewidths=width, colors=color
        )
    found = model.predict_subcategory(X[new])
    colors = np.where(y[new] == 1, np.array(["C4", "C5", "C9"])[found], "0.75")
    ax.scatter(X[new, 1], X[new, 2], c=colors, s=10, linewidths=0)
    ax.set(title="The shared model on a new data set", xticks=[], yticks=[], aspect="equal")
    ax.set_xlabel("Thin lines: each training data set's model")
