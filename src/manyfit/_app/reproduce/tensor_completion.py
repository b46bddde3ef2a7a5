"""Completion of planted tensors under the overlapped trace norm and the convex envelope of rank."""

import numpy as np

from manyfit._app.reproduce import Result, new_figure
from manyfit._estimators.tensor_completion import TensorCompletion
from manyfit.datasets import make_low_rank_tensor

NOISE = 0.1
LABELS = {"trace": "overlapped trace norm", "envelope": "convex envelope", "tucker": "Tucker"}


def run(quick: bool = False) -> Result:
    """The error on the hidden cells against the share that is seen, everything tuned."""
    # Unequal sizes: with equal ones the envelope has no room to be tighter.
    shape, ranks = ((8, 6, 4), (2, 2, 2)) if quick else ((24, 16, 8), (6, 4, 2))
    shares, n_draws = ([0.5, 0.7], 1) if quick else ([0.2, 0.3, 0.4, 0.5, 0.7], 3)
    errors = np.array(
        [[_errors(shape, ranks, share, seed) for share in shares] for seed in range(n_draws)]
    )
    means = dict(zip(LABELS, errors.mean(axis=0).T, strict=True))
    ratios = errors[..., 1] / errors[..., 0]

    figure = new_figure()
    left, right = figure.subplots(1, 2)
    for method, label in LABELS.items():
        left.plot(shares, means[method], "o-", label=label)
    left.set(xlabel="share of cells seen", ylabel="RMSE on the hidden cells", ylim=0)
    left.set_title(f"{' x '.join(map(str, shape))} tensors of ranks {ranks}")
    left.legend()
    right.plot(shares, ratios.T, "o", color="C1", alpha=0.6)
    right.axhline(1, color="grey", linewidth=1)
    right.set(xlabel="share of cells seen", ylabel="envelope's RMSE / trace norm's")
    right.set_title("Each draw; under 1 the envelope wins")

    numbers = {"shape": list(shape), "ranks": list(ranks), "noise": NOISE, "share_seen": shares}
    summary = (
        f"The envelope beat the trace norm on {(ratios < 1).sum()} of {ratios.size} tensors, with "
        f"{ratios.mean():.2f} times its error on average. Tucker's was "
        f"{(errors[..., 2] / errors[..., 0]).mean():.2f} times the trace norm's."
    )
    return Result(figure, {**numbers, "rmse": means, "envelope_over_trace": ratios}, summary)


def _errors(shape: tuple[int, ...], ranks: tuple[int, ...], share: float, seed: int) -> list[float]:
    X, y, truth = make_low_rank_tensor(shape, ranks, observed=share, noise=NOISE, random_state=seed)
    hidden = np.ones(shape, bool)
    hidden[tuple(X.T)] = False
    models = (TensorCompletion(method).fit(X, y) for method in LABELS)
    residuals = (model.predict(np.argwhere(hidden)) - truth[hidden] for model in models)
    return [float(np.sqrt(np.mean(residual**2))) for residual in residuals]
