"""Boosting on every fold at once, on the marginal likelihood if there are effects.

With effects, each round first moves them towards their mode. The loss's gradient there is that of
the marginal likelihood, Psi^-1 r for a normal y, so the trees are asked only for what the effects
cannot explain. The Hessian that they are given stands for the diagonal of Psi^-1.

All folds stop at the one round that is best for their held-out rows together.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from manyfit._methods.mixed.backfit import Backfit
from manyfit._methods.trees.export import compact, read_forest
from manyfit._model.terms.trees import Forest
from manyfit._progress import Report
from manyfit._threads import parallel_map
from manyfit._typing import Floats, Ints

if TYPE_CHECKING:
    from lightgbm import Booster

STRIDE = 10  # rounds between looks at the held-out loss
LEAST_GAIN = 1e-4  # in log likelihood a row, for a round to count as better
LARGEST_RESIDUAL = 3.0  # a leaf's step on a log or logit link, before the learning rate
# A run that goes on needs no short steps, since the folds' trees are averaged. So the learning rate
# gains its first value again every so many rounds, up to a limit.
HASTENING = {"random": 80, "greedy": 300}
FASTEST = 0.4

_thread = threading.local()


def load_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise ImportError(
            f"Trees need LightGBM, which did not load ({error}). Install it with pip, and the "
            "system's OpenMP library: libgomp1 on Debian and Ubuntu, or libomp on a Mac."
        ) from error
    return lightgbm


def _set_verbosity(level: int) -> None:
    """LightGBM has a log level for each thread, and sets it only when it reads parameters there."""
    if getattr(_thread, "level", None) != level:
        options = {
            "verbosity": level,
            "num_threads": 1,
            "min_data_in_leaf": 1,
            "min_data_in_bin": 1,
        }
        load_lightgbm().Dataset(np.arange(4.0)[:, None], params=options).construct()
        _thread.level = level


@dataclass(frozen=True)
class Growth:
    """How trees are grown. `options` are LightGBM's own."""

    rate: float
    leaves: int
    rounds: int  # at most
    options: dict[str, float] = field(default_factory=dict)
    stops: bool = True  # where the held-out loss is least

    def haste(self, rounds: int) -> float:
        """The learning rate after so many rounds, over the first."""
        period = HASTENING["random" if self.options.get("extra_trees") else "greedy"]
        return max(1.0, min(1 + rounds / period, FASTEST / self.rate))

    def hurried(self, rounds: int, factor: float) -> "Growth":
        """With longer steps that go as far as so many of these, and then stop."""
        fast = replace(self, rate=min(factor * self.rate, max(FASTEST, self.rate)), stops=False)
        gone = [
            np.cumsum([own.rate * own.haste(k) for k in range(rounds + 1)]) for own in (self, fast)
        ]
        return replace(fast, rounds=int(np.searchsorted(gone[1], gone[0][-1])))


@dataclass(frozen=True)
class Fold:
    backfit: Backfit  # whose weights are 0 outside the training rows
    start: Floats  # (n, n_outputs): the link before trees and effects
    test: Ints
    test_weight: Floats
    is_kept: bool = True  # whether its trees go into the forest


@dataclass(frozen=True)
class Grown:
    rounds: int
    gains: Floats  # of each column's splits
    trees: list[Floats]  # each fold's trees, at every row
    forest: Callable[[], Forest]  # their mean; reading it takes time, so it waits until needed


class _Grower:
    def __init__(self, booster: "Booster", fold: Fold, scale: float, growth: Growth) -> None:
        self.booster, self.fold, self.scale, self.growth = booster, fold, scale, growth
        self.trees = np.zeros(fold.start.shape)
        self.kept: Floats = np.ones(1)  # the share of a residual that the effects leave
        self.rounds = self.count = 0  # count: the rounds that made the trees so far
        fold.backfit.converge(fold.start, max_iter=5)

    def advance(self) -> tuple[float, Floats]:
        """Grow STRIDE rounds. Returns the held-out loss and the trees, both before the last."""
        _set_verbosity(-1)
        fold, backfit = self.fold, self.fold.backfit
        if backfit.blocks and not (backfit.likelihood.is_quadratic and self.rounds):
            backfit.linearize(fold.start + self.trees)
            information, self.kept = backfit.information(fold.start + self.trees), np.ones(1)
            for block in backfit.blocks:
                self.kept = self.kept * (1 - information * block.variances()).clip(0.2, 1.0)
        self.hessian: np.ndarray = np.empty(0)
        for _ in range(STRIDE):
            self.booster.update(fobj=self._derivatives)
        self.rounds += STRIDE
        return self.loss(), self.trees

    def loss(self) -> float:
        fold, backfit = self.fold, self.fold.backfit
        links = (fold.start + self.trees + backfit.links)[fold.test]
        return float(fold.test_weight @ backfit.likelihood.value(backfit.y[fold.test], links)[:, 0])

    def _derivatives(self, scores: Floats, _: object) -> tuple[Floats, Floats]:
        backfit, self.count = self.fold.backfit, self.booster.current_iteration()
        self.trees = scores.reshape(self.trees.shape) * backfit.likelihood.link_scale
        rest = self.fold.start + self.trees
        if backfit.blocks and (self.count < STRIDE or self.count % 2):
            backfit.sweep(rest)
        pace = self.growth.haste(self.count) * self.scale / backfit.likelihood.link_scale
        if not (backfit.likelihood.is_quadratic and self.hessian.size):
            hessian = backfit.information(rest) * self.kept * self.scale
            self.hessian = hessian.reshape(scores.shape).astype(np.float32)
        return (backfit.gradient(rest) * pace).reshape(scores.shape), self.hessian


@contextmanager
def _speaking_afterwards() -> Iterator[None]:
    """The caller's thread gets LightGBM's default level back, since its last cannot be read."""
    try:
        yield
    finally:
        _set_verbosity(1)


@_speaking_afterwards()
def grow(
    matrix: Floats, categorical: Sequence[int], folds: Sequence[Fold], growth: Growth, seed: int,
    report: Report,
) -> Grown:  # fmt: skip
    _set_verbosity(-1)
    lightgbm, first = load_lightgbm(), folds[0].backfit
    likelihood, n_rows = first.likelihood, int(np.count_nonzero(first.weight))
    # LightGBM's penalties and least sizes are then in units of one typical row.
    scale = n_rows * likelihood.n_outputs / first.information(folds[0].start).sum()
    least = int(np.clip(n_rows // 40, 2, 10))
    options = {
        "objective": "none", "num_class": likelihood.n_outputs, "learning_rate": growth.rate,
        "num_leaves": growth.leaves, "min_data_in_leaf": least, "min_sum_hessian_in_leaf": 1.0,
        "lambda_l2": 2.0, "max_bin": 127, "min_data_in_bin": 1, "feature_pre_filter": False,
        "max_delta_step": 0 if likelihood.is_quadratic else LARGEST_RESIDUAL,
        "min_data_per_group": 2 * least, "force_col_wise": True, "deterministic": True,
        "num_threads": 1, "verbosity": -1, "seed": seed, **growth.options,
    }  # fmt: skip
    data = lightgbm.Dataset(
        matrix, np.zeros(len(matrix)), categorical_feature=list(categorical), params=options
    ).construct()
    if not any(data.feature_num_bin(column) > 1 for column in range(matrix.shape[1])):
        zeros = [np.zeros(fold.start.shape) for fold in folds]
        return Grown(
            0, np.zeros(matrix.shape[1]), zeros, lambda: read_forest([], likelihood.n_outputs)
        )
    seeds = ("bagging_seed", "feature_fraction_seed", "extra_seed")
    growers = [
        _Grower(
            lightgbm.Booster(options | dict.fromkeys(seeds, seed + 97 * k), data),
            fold,
            scale,
            growth,
        )
        for k, fold in enumerate(folds)
    ]
    lowest, trees = sum(grower.loss() for grower in growers), [grower.trees for grower in growers]
    best, counts = 0, [0] * len(folds)
    least_gain = LEAST_GAIN * sum(fold.test_weight.sum() for fold in folds)
    for rounds in range(STRIDE, growth.rounds + STRIDE, STRIDE):
        losses, now = zip(*parallel_map(_Grower.advance, growers), strict=True)
        if sum(losses) < lowest - least_gain or not growth.stops:
            lowest, trees, best = sum(losses), list(now), rounds
            counts = [grower.count for grower in growers]
        elif rounds >= 1.1 * best + 2 * STRIDE:
            break
        report("Growing trees", rounds / growth.rounds)
    texts = [
        grower.booster.model_to_string(count) if count > 0 else ""
        for grower, count in zip(growers, counts, strict=True)
        if grower.fold.is_kept
    ]
    gains = [grower.booster.feature_importance("gain", max(best, 1)) for grower in growers]
    forest = partial(read_forest, texts, likelihood.n_outputs, likelihood.link_scale)
    return Grown(best, np.sum(gains, axis=0), trees, lambda: compact(forest()))
