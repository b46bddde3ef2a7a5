"""Tasks with no rows, predicted from the tensor of the other tasks' weights."""

import numpy as np

from manyfit._app.reproduce import Result, new_figure
from manyfit._estimators.linear.estimators import MultiTaskRegressor
from manyfit.datasets import make_multilinear_tasks
from manyfit.sharing import Multilinear, TraceNorm

NOISE = 0.05
KINDS = {
    "flat trace norm": TraceNorm(),
    "overlapped trace norm": Multilinear("trace"),
    "convex envelope": Multilinear("envelope"),
    "Tucker": Multilinear("tucker"),
}


def run(quick: bool = False) -> Result:
    """The error on withheld tasks against the share of the tasks that is withheld."""
    shape, n_features = ((5, 4), 2) if quick else ((10, 9), 8)
    shares, n_draws = ([0.2], 1) if quick else ([0.1, 0.2, 0.35, 0.5], 3)
    errors = np.array(
        [[_errors(shape, n_features, share, seed) for share in shares] for seed in range(n_draws)]
    )
    means = dict(zip(KINDS, errors.mean(axis=0).T, strict=True))

    figure = new_figure(6.5)
    axes = figure.subplots()
    for number, (label, mean) in enumerate(means.items()):
        axes.plot(shares, mean, "o-", color=f"C{number}", label=label)
        axes.plot(shares, errors[..., number].T, ".", color=f"C{number}", alpha=0.4)
    axes.set(xlabel="share of tasks withheld", ylabel="RMSE / spread of the target", ylim=0)
    axes.set_title(f"Withheld tasks of a {shape[0]} x {shape[1]} grid, of ranks (2, 2, 2)")
    figure.legend(loc="outside right center")

    fifth = ", ".join(f"{mean[shares.index(0.2)]:.2f} for {name}" for name, mean in means.items())
    numbers = {"shape": list(shape), "n_features": n_features, "noise": NOISE}
    return Result(
        figure,
        {**numbers, "share_withheld": shares, "relative_rmse": means, "each_draw": errors},
        f"With a fifth of the tasks withheld, their error over the target's spread is {fifth}.",
    )


def _errors(shape: tuple[int, int], n_features: int, share: float, seed: int) -> list[float]:
    X, y, _ = make_multilinear_tasks(shape, 15, n_features, noise=NOISE, random_state=seed)
    n_tasks = shape[0] * shape[1]
    chosen = np.random.default_rng(seed).permutation(n_tasks)[: round(share * n_tasks)]
    withheld = np.isin(X[:, 0] * shape[1] + X[:, 1], chosen)
    errors = []
    for kind in KINDS.values():
        # The problem of the papers, which leaves only the sharing's own values to tune.
        model = MultiTaskRegressor(
            [0, 1], kind, fit_shared=False, fit_intercept=False, standardize=False,
            task_weight="equal", unseen="ignore",
        ).fit(X[~withheld], y[~withheld])  # fmt: skip
        residual = model.predict(X[withheld]) - y[withheld]
        errors.append(float(np.sqrt(np.mean(residual**2)) / y[withheld].std()))
    return errors
