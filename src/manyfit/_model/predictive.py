"""The distribution of new targets: their quantiles, and joint draws.

Each row's own distribution is the calibrated one from which its interval comes. Rows are tied
together through their normal scores (a Gaussian copula), so a draw never leaves the target's range.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.model import Model
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import track_levels
from manyfit._model.terms.learning import EVERYONE
from manyfit._typing import Floats, Ints

FARTHEST = 4.5  # normal score, of a draw
SHAPE = np.linspace(0, 1, 17)[1:] ** 3  # where a row's distribution is read, from its median out
MIDDLES = (np.arange(100) + 0.5) / 100
CHUNK_CELLS = 2**22


def normal_scores(levels: Floats) -> Floats:
    return np.array([NormalDist().inv_cdf(level) for level in levels])


@dataclass(frozen=True)
class Predictive:
    model: Model
    inputs: Inputs

    @cached_property
    def _parts(self) -> tuple[NumericLikelihood, Floats, Floats]:
        return self.model.predictive(self.inputs)

    def interval(self, coverage: float) -> Floats:
        return self.quantiles(np.array([1 - coverage, 1 + coverage]) / 2)

    def scores(self, y: Floats, uniform: Floats) -> Floats:
        """Where each y lies in its distribution before calibration. `uniform` spreads a jump."""
        sizes, (likelihood, link, variance) = self.model.sizes, self._parts
        size = 1.0 if sizes is None else sizes.of(track_levels(self.inputs, 0))
        y = y if self.model.changes is None else self.model.changes.removed(y, self.inputs)
        return likelihood.score(y[:, None] / size, link, variance, uniform[:, None])[:, 0]

    def quantiles(self, levels: Floats) -> Floats:
        """(n_rows, n_levels)"""
        model, task = self.model, track_levels(self.inputs, 0)
        found = self._at(normal_scores(levels))
        if model.sizes is None:
            return self._as_given(found)
        found, new = found * model.sizes.of(task), np.flatnonzero(task < 0)
        if len(new):  # a new task may have the size of any known one
            each = Predictive(model, self.inputs.take(new))._at(normal_scores(MIDDLES))  # noqa: SLF001
            sizes = np.nanquantile(model.sizes.by_task, MIDDLES, method="inverted_cdf")
            found[new] = [np.quantile(np.outer(row, sizes), levels) for row in each]
        return self._as_given(found)

    def draws(self, ids: Ints, n: int, rng: "np.random.Generator") -> Iterator[Floats]:
        """Chunks (n_rows, some of n). `ids` numbers each grouping's levels, the unseen ones too."""
        model, task = self.model, track_levels(self.inputs, 0)
        step = max(1, CHUNK_CELLS // max(len(task), 1))
        for count in np.diff([*range(0, n, step), n]).tolist():
            y = self._drawn(self._calibrated(self._joint_scores(ids, count, rng)))
            if model.sizes is not None:
                known = model.sizes.by_task[~np.isnan(model.sizes.by_task)]
                guessed = rng.choice(known, (ids[:, 0].max() + 1, count))[ids[:, 0]]
                y = y * np.where(task[:, None] < 0, guessed, model.sizes.of(task))
            if model.excess is not None:
                y = y + model.excess.draws(model.mean(self.inputs), count, rng)
            yield self._as_given(y)

    def _as_given(self, y: Floats) -> Floats:
        y = self.model.as_given(y, self.inputs)
        return y.round() if self.model.changes is not None and self._parts[0].is_discrete else y

    def _at(self, scores: Floats) -> Floats:
        likelihood, link, variance = self._parts
        scores = self._calibrated(np.tile(scores, (len(link), 1)))
        return np.hstack([likelihood.quantile(z[:, None], link, variance) for z in scores.T])

    def _calibrated(self, scores: Floats) -> Floats:
        case = self.model.calibration_of(self.inputs)
        for number, calibration in enumerate(self.model.calibrations):
            scores[case == number] = calibration.at(scores[case == number])
        return scores

    def _drawn(self, scores: Floats) -> Floats:
        """As `_at`, but from a table of each row's distribution where a quantile takes a search."""
        likelihood, link, variance = self._parts
        if likelihood.is_quadratic:
            return likelihood.quantile(scores, link, variance)
        y = np.array([np.interp(*row) for row in zip(scores, *self._table, strict=True)])
        return np.ceil(y - 1e-9) + 0.0 if likelihood.is_discrete else y

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """Some normal scores for each row, and the y at each."""
        likelihood, link, variance = self._parts
        low, middle, high = (
            likelihood.quantile(np.full(link.shape, z), link, variance)
            for z in (-FARTHEST, 0.0, FARTHEST)
        )
        lower = low + (middle - low) * np.linspace(0, 1, len(SHAPE))
        y = np.hstack([lower, middle + (high - middle) * SHAPE])
        y = np.ceil(y) if likelihood.is_discrete else y
        scores = [likelihood.score(column[:, None], link, variance, 0 * link) for column in y.T]
        return np.maximum.accumulate(np.hstack(scores), axis=1), y

    def _joint_scores(self, ids: Ints, n: int, rng: "np.random.Generator") -> Floats:
        """Standard normal for each row. What the rows' ids leave open, their times may share."""
        scores, left = np.zeros((len(self.inputs), n)), np.ones((len(self.inputs), 1))
        for grouping, loadings in self._loadings:
            level = np.zeros(len(ids), int) if grouping == EVERYONE else ids[:, grouping]
            for column in loadings.T:
                scores += column[:, None] * rng.standard_normal((level.max() + 1, n))[level]
            left = (left - (loadings**2).sum(axis=1, keepdims=True)).clip(min=0)
        rest, time, last = 1.0, self.inputs.time, self.model.last_time
        for surprise in self.model.surprises if time is not None and last is not None else ():
            is_shared = surprise.grouping == EVERYONE or not ids.shape[1]
            level = np.zeros(len(ids), int) if is_shared else ids[:, surprise.grouping]
            lead = self.model.lead(self.inputs)
            scores += np.sqrt(left * surprise.share) * surprise.draw(level, lead, n, rng)
            rest -= surprise.share
        return scores + np.sqrt(left * max(rest, 0.0)) * rng.standard_normal(scores.shape)

    @cached_property
    def _loadings(self) -> list[tuple[int, Floats]]:
        """Of the scores, on the errors in each level's effects and in the mean of all."""
        model, inputs, (likelihood, link, variance) = self.model, self.inputs, self._parts
        y = likelihood.mean(link, variance)
        noise = 1 / np.broadcast_to(likelihood.information(y, link), link.shape).clip(min=1e-12)
        noise = np.log1p(noise) if likelihood.is_discrete and likelihood.link == "log" else noise
        found, common, for_new = [], noise / (model.n_rows or np.inf), np.zeros(link.shape)
        for g, level in enumerate(inputs.levels.T):
            effects = model.effects(g, inputs.design.shape[1])
            levels, place = np.unique(level, return_inverse=True)
            values, vectors = np.linalg.eigh(effects.covariances(levels)[:, 0])
            roots = (vectors * np.sqrt(values.clip(min=0))[:, None])[place]
            # A known level's part in a forecast's error is among the surprises.
            counts = (level < 0) | (model.last_time is None)
            found.append(
                (g, np.einsum("nq,nqr->nr", effects.columns(inputs), roots) * counts[:, None])
            )
            # The levels' own errors make up some of the error in the mean of all.
            common = common - effects.covariance[:, 0, 0, 0].mean() / len(effects.mean)
            for_new += (level[:, None] < 0) * effects.prior[0, 0, 0] / len(effects.mean)
        found.append((EVERYONE, np.sqrt(common.clip(min=0) + for_new)))
        shared = sum((loadings**2).sum(axis=1, keepdims=True) for _, loadings in found)
        total = np.maximum(variance, shared) + noise
        return [(g, loadings / np.sqrt(total)) for g, loadings in found]
