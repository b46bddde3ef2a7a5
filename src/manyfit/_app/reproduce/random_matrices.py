"""The inequalities for sums of random matrices, against simulation on the unit sphere."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from manyfit import bounds
from manyfit._app.reproduce import Result, new_figure
from manyfit._typing import Array
from manyfit.datasets import make_half_space_tasks

DIMENSION = 10
N_ROWS = 5  # in each signed sum
TAIL_TERMS = 100
MULTIPLE = 1.5
EXCESS = np.geomspace(0.3, 500, 80)


def run(quick: bool = False) -> Result:
    counts = np.array([3, 30] if quick else [1, 3, 10, 30, 100, 300, 1000])
    n_draws, n_tail_draws = (10, 50) if quick else (300, 10_000)
    means = _means(counts, n_draws)
    tails = _tails(n_tail_draws)
    figure = new_figure(10, 4.2)
    left, right = figure.subplots(1, 2)
    _draw(left, counts, means)
    _draw(right, EXCESS, tails)
    left.set(xscale="log", xlabel="terms in the sum", ylabel="expected norm")
    right.set(xscale="log", xlabel="s", ylabel="probability", ylim=(0.3 / n_tail_draws, 2))
    left.set_title(f"Expected norms in {DIMENSION} dimensions")
    right.set_title(f"Tails of a sum of {TAIL_TERMS} terms")
    figure.suptitle("Each bound (dashed) and its simulation (solid)")
    ratios = np.array([pair["bound"] / pair["simulated"] for pair in means.values()])
    crossings = sum(int((pair["simulated"] > pair["bound"]).sum()) for pair in tails.values())
    numbers = {
        "dimension": DIMENSION,
        "n_draws": n_draws,
        "n_tail_draws": n_tail_draws,
        "n_terms": counts,
        "expected_norms": means,
        "excess": EXCESS,
        "tails": tails,
    }
    return Result(
        figure,
        numbers,
        f"The bounds on expected norms are {ratios.min():.1f} to {ratios.max():.0f} times the "
        f"simulated values. Simulated tails exceed their bounds at {crossings} points.",
    )


def _simulate(n_terms: int, n_draws: int) -> tuple[Array, Array, Array]:
    """Eigenvalues of sums of x x' and of v v', v a signed sum; and the norm of all v's inputs."""
    bounded, signed, scatter = [], [], []
    rng = np.random.default_rng(0)
    for _ in range(n_draws):
        X = make_half_space_tasks(n_terms, N_ROWS, DIMENSION, random_state=rng)[0][:, 1:]
        signs = rng.choice([-1.0, 1.0], (len(X), 1))
        sums = (signs * X).reshape(n_terms, N_ROWS, -1).sum(axis=1)
        bounded.append(X[:n_terms].T @ X[:n_terms])
        signed.append(sums.T @ sums)
        scatter.append(X.T @ X)
    values = np.linalg.eigvalsh([bounded, signed, scatter])
    return values[0], values[1], values[2, :, -1]


def _means(counts: Array, n_draws: int) -> dict[str, Any]:
    bounded, signed, scatter = np.array(
        [(a[:, -1], b[:, -1], c) for a, b, c in (_simulate(int(n), n_draws) for n in counts)]
    ).swapaxes(0, 1)
    four = bounds.subexponential_sum_norm(
        dimension=DIMENSION,
        moment_scale=bounds.sign_sum_moment_scale(n_rows=N_ROWS),
        mean_norm=counts * N_ROWS / DIMENSION,
    )
    six = bounds.sign_matrix_norm(
        dimension=DIMENSION, scatter_norm=scatter, largest_task_mass=N_ROWS
    )
    seven = bounds.bounded_sum_norm(dimension=DIMENSION, mean_norm=counts / DIMENSION)
    return {
        "Theorem 4 with Lemma 5": _pair(four.value, signed.mean(axis=1)),
        "Theorem 7": _pair(seven.value, bounded.mean(axis=1)),
        "Proposition 6": _pair(six.value.mean(axis=1), np.sqrt(signed).mean(axis=1)),
    }


def _tails(n_draws: int) -> dict[str, Any]:
    bounded, signed, _ = _simulate(TAIL_TERMS, n_draws)
    mean = TAIL_TERMS / DIMENSION
    common: dict[str, Any] = {"dimension": DIMENSION, "excess": EXCESS}
    four = bounds.subexponential_sum_tail(
        moment_scale=bounds.sign_sum_moment_scale(n_rows=N_ROWS), multiple=MULTIPLE, **common
    )
    cases = {
        f"Theorem 4: |A| > {MULTIPLE} |EA| + s": (four, signed[:, -1] - MULTIPLE * N_ROWS * mean),
        f"Theorem 7: |A| > {MULTIPLE} |EA| + s": (
            bounds.bounded_sum_tail(multiple=MULTIPLE, **common),
            bounded[:, -1] - MULTIPLE * mean,
        ),
        "Theorem 7: |A - EA| > s": (
            bounds.bounded_sum_deviation(mean_norm=mean, **common),
            np.abs(bounded - mean).max(axis=1),
        ),
    }
    return {
        name: _pair(bound.value.clip(max=1), (draws > EXCESS[:, None]).mean(axis=1))
        for name, (bound, draws) in cases.items()
    }


def _pair(bound: Array, simulated: Array) -> dict[str, Array]:
    return {"bound": bound, "simulated": simulated}


def _draw(axes: Axes, positions: Array, pairs: dict[str, Any]) -> None:
    for number, (name, pair) in enumerate(pairs.items()):
        seen = pair["simulated"] > 0
        axes.semilogy(positions[seen], pair["simulated"][seen], f"C{number}-", label=name)
        axes.semilogy(positions, pair["bound"], f"C{number}--")
    axes.legend(frameon=False, fontsize=8)
