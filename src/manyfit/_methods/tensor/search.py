"""Choosing a tensor method's strength, ranks and radius, and a blend of methods, by validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from manyfit._methods.rows.problem import Control
from manyfit._methods.tensor.factored import RANKS, largest_strength
from manyfit._methods.tensor.fit import FORMS, Setting, TensorFit, fit_tensor
from manyfit._methods.tensor.terms import Cells
from manyfit._methods.tensor.tucker import dense_work
from manyfit._methods.tensor.unfolding import singular_values
from manyfit._methods.tuning.folds import held_out_cells
from manyfit._methods.tuning.path import follow
from manyfit._methods.tuning.search import rough
from manyfit._threads import parallel_map
from manyfit._typing import Floats

ENOUGH_HELD_OUT = 3000  # cells; further folds are not fitted
GAIN = 2e-3  # a smaller relative fall in the held-out loss is not worth another step
STEP = 3.0  # between strengths
RADIUS_MULTIPLES = (1.35, 1.15, 1.0, 0.85, 0.7)  # of the tensor's estimated norm
MOST_WORK = 2e9  # multiplications in one pass over the cells; the ranks grow no further


@dataclass(frozen=True)
class Trial:
    setting: Setting
    fits: list[TensorFit]  # one a fold
    errors: Floats  # of the held-out cells, times the roots of their weights
    loss: float


class Search:
    """Folds of the cells, and a record of every setting that was tried on them."""

    def __init__(
        self, cells: Cells, n_folds: int, control: Control, enough: int = ENOUGH_HELD_OUT
    ) -> None:
        self.cells, self.control = cells, rough(control)
        masks = held_out_cells(len(cells.y), n_folds, enough, control.seed)
        self.tests = [cells.subset(held) for held in masks]
        self.training = [cells.subset(~held | (len(held) == 1)) for held in masks]
        self.residual = cells.y - cells.design @ cells.first_offsets
        self.spread = float(np.sqrt(cells.weight @ self.residual**2)) or 1.0
        self.losses: list[tuple[Setting, float]] = []

    def tune(
        self, method: str, alpha: float | None, ranks: tuple[int, ...] | None, radius: float | None
    ) -> Trial:
        """The best setting of one method, with the values that are not None held fixed."""
        if method in FORMS:
            return self._tune_factored(method, alpha, ranks)
        radii: list[float | None] = [radius]
        if method == "envelope" and radius is None:
            size = self.spread * np.sqrt(float(math.prod(self.cells.shape)))
            radii = [float(multiple * size) for multiple in RADIUS_MULTIPLES]
        first = alpha or (radii[0] or 1.0) * self._first_convex_strength()

        def attempt(last: Trial, radius: float | None) -> Trial:
            return self._best_strength(self._try(replace(last.setting, radius=radius), last), alpha)

        start = self._best_strength(self._try(Setting(method, first, None, radii[0])), alpha)
        best = follow(start, radii[1:], attempt, self._gains)
        return self._best_strength(best, alpha, STEP**0.5)

    def simplest(self, gain: float) -> Trial | None:
        """A Tucker form, if there is one, of which each step saved this share of the loss.

        Each rank starts from nothing. Where whole fibres are missing, one that is too low can end
        in a degenerate minimum, from which the higher ones would not get away.
        """
        first, ladder = self._first_factored_strength("tucker"), list(self._ladder("tucker"))

        def gains(trial: Trial, best: Trial) -> bool:
            return trial.loss < best.loss * (1 - gain) - 0.01 * self.cells.floor

        def attempt(_: Trial, ranks: tuple[int, ...]) -> Trial:
            def weaker(last: Trial, alpha: float) -> Trial:
                return self._try(replace(last.setting, alpha=alpha), last)

            start = self._try(Setting("tucker", first, ranks))
            if not gains(start, nothing):
                return start
            return follow(start, [first / STEP**k for k in range(1, 12)], weaker, gains)

        nothing = self._try(Setting("tucker", 1e6 * first, ladder[0]))
        best = follow(nothing, ladder, attempt, gains, lambda misses, _: len(misses) > 1)
        return None if best is nothing else best

    def _first_factored_strength(self, method: str) -> float:
        cells = self.cells
        # The size of the largest component that noise alone would give.
        noise = self.spread * np.sqrt(sum(cells.shape) / len(cells.y) / cells.curvature)
        n_parts = len(cells.shape) + (method == "tucker")
        return 0.3 * float(largest_strength(noise, cells.curvature, n_parts))

    def _first_convex_strength(self) -> float:
        """A quarter of one at which W is sure to be 0."""
        gradient = np.zeros(self.cells.shape)
        gradient[tuple(self.cells.cells.T)] = self.cells.weight * self.residual
        norms = [singular_values(gradient, mode)[0] or 1.0 for mode in range(gradient.ndim)]
        return 0.25 / float(sum(1 / norm for norm in norms))

    def _tune_factored(
        self, method: str, alpha: float | None, ranks: tuple[int, ...] | None
    ) -> Trial:
        ladder = [ranks] if ranks is not None else list(self._ladder(method))
        first = alpha or self._first_factored_strength(method)

        def attempt(last: Trial, rung: tuple[int, ...]) -> Trial:
            return self._best_strength(self._try(replace(last.setting, ranks=rung), last), alpha)

        def gives_up(misses: list[Trial], best: Trial) -> bool:
            model = misses[0].fits[0].model
            return len(misses) > 1 or all(np.less(model.ranks, model.setting.ranks or 0))

        start = self._best_strength(self._try(Setting(method, first, ladder[0])), alpha)
        best = follow(start, ladder[1:], attempt, self._gains, gives_up)
        if ranks is None and method == "tucker":
            best = self._trim(best)
        return self._best_strength(best, alpha, STEP**0.5)

    def _ladder(self, method: str) -> Iterator[tuple[int, ...]]:
        """Growing ranks, the same in every mode that has room."""
        shape, n_cells = self.cells.shape, len(self.cells.y)
        rungs = [FORMS[method].ranks_for([rank] * len(shape), shape) for rank in RANKS]
        yield rungs[0]
        for lower, ranks in pairwise(rungs):
            work: float = n_cells * sum(ranks)
            if method == "tucker":
                work = min(n_cells * math.prod(ranks), dense_work(shape, ranks, n_cells))
            if ranks == lower or work > MOST_WORK:
                return
            yield ranks

    def _trim(self, best: Trial) -> Trial:
        """Lower one mode's rank at a time, for as long as that does no harm."""
        shape = self.cells.shape
        for mode in range(len(shape)):
            while (ranks := best.setting.ranks) and ranks[mode] > 1:
                lower = max(rank for rank in (*RANKS, ranks[mode] * 4 // 5) if rank < ranks[mode])
                wanted = (*ranks[:mode], lower, *ranks[mode + 1 :])
                setting = replace(best.setting, ranks=FORMS["tucker"].ranks_for(wanted, shape))
                trial = self._try(setting, best)
                if trial.loss > best.loss * (1 + GAIN / 4):
                    break
                best = trial
        return best

    def _best_strength(self, origin: Trial, fixed: float | None, step: float = STEP) -> Trial:
        """Walk to weaker penalties or, if the first is no better, to stronger ones."""

        def attempt(last: Trial, factor: float) -> Trial:
            return self._try(replace(last.setting, alpha=last.setting.alpha * factor), last)

        for factor in (1 / step, step) if fixed is None else ():
            if (best := follow(origin, [factor] * 30, attempt, self._gains)) is not origin:
                return best
        return origin

    def _gains(self, trial: Trial, best: Trial) -> bool:
        return trial.loss < best.loss * (1 - GAIN) - 0.01 * self.cells.floor

    def _try(self, setting: Setting, start: Trial | None = None) -> Trial:
        def fit(fold: int) -> tuple[TensorFit, Floats]:
            own, test = start.fits[fold] if start else None, self.tests[fold]
            found = fit_tensor(self.training[fold], setting, self.control, own)
            return found, test.errors(found.model) * np.sqrt(test.weight)

        fits, parts = zip(*parallel_map(fit, range(len(self.tests))), strict=True)
        errors = np.concatenate(parts) / np.sqrt(sum(test.weight.sum() for test in self.tests))
        self.losses.append((setting, float(errors @ errors) / 2))
        return Trial(setting, list(fits), errors, self.losses[-1][1])
