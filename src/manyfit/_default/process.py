"""A linear mixed model with curves beside it, fitted together as one Gaussian process."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from manyfit._default.member import Fitted, Member
from manyfit._default.mixed import Mixed
from manyfit._default.shares import refitted
from manyfit._default.slopes import MOST_SLOPES
from manyfit._default.study import Split, Study
from manyfit._methods.kernels.covariance import ByTask, Covariance, Mode, Shared, Weights, find_mode
from manyfit._methods.mixed.problem import Posterior
from manyfit._model.likelihoods import Likelihood
from manyfit._model.matrices import Matrix
from manyfit._model.means import tempered
from manyfit._model.terms.base import Term, variance_sum
from manyfit._model.terms.learning import Regressions
from manyfit._model.terms.smearing import Smearing
from manyfit._typing import Floats

LARGEST_LEVERAGE = 0.3


@dataclass(frozen=True)
class Lines:
    """A mixed model's priors, as features with standard normal weights."""

    base: Mixed
    spread: float  # of the links, which stands in for a flat prior
    factors: Floats | None = None  # of the variances, one for each matrix of `features`

    @cached_property
    def variances(self) -> Floats:
        """Of the shared weights."""
        found = 1 / np.maximum(self.base.fit.ridge, self.spread**-2)
        factors = np.ones(2) if self.factors is None else self.factors
        return found * factors[np.minimum(np.arange(len(found)), 1)]

    @cached_property
    def roots(self) -> list[tuple[int, Floats]]:
        """Each grouping's prior, the same for all outputs, as a sum of squares of these.

        A few slopes each have one of their own, since a curve may have passed for any of them.
        """
        found: list[tuple[int, Floats]] = []
        for g, posterior in enumerate(self.base.fit.posteriors):
            values, vectors = np.linalg.eigh(posterior.prior.mean(axis=0))
            root = vectors * np.sqrt(values.clip(min=0))
            count = len(root) if len(root) <= MOST_SLOPES + 1 else 1
            found += [(g, each) for each in np.hsplit(root, count)]
        factors = np.ones(len(found)) if self.factors is None else self.factors[2:]
        return [(g, root * factor**0.5) for (g, root), factor in zip(found, factors, strict=True)]

    def columns(self, grouping: int) -> Floats:
        Z = self.base.problem.groupings[grouping].Z
        return np.ones((len(self.base.study), 1)) if Z is None else Z

    def features(self) -> list[Matrix]:
        """For the intercept, the shared weights, and each of `roots`."""
        shared = self.base.study.inputs.design * np.sqrt(self.variances)
        effects = [self._by_level(g, self.columns(g) @ root) for g, root in self.roots]
        return [shared[:, :1], shared[:, 1:], *effects]

    def joined(self) -> list[Weights]:
        """The same, in fewer products."""
        intercept, shared, *effects = self.features()
        dense = Weights(np.hstack([intercept, shared]))
        return [dense, Weights(sparse.hstack(effects, "csr"))] if effects else [dense]

    def terms(self, duals: Floats, precision: Floats, scale: float) -> list[Term]:
        """At the mode that these duals (n, n_outputs) give, with `scale` times the priors."""
        fit, posteriors = self.base.fit, []
        for g, grouping in enumerate(self.base.problem.groupings):
            root = np.hstack([root for owner, root in self.roots if owner == g])
            prior, columns = scale * root @ root.T, self.columns(g)
            sums = (self._by_level(g, columns).T @ duals).reshape(grouping.n_levels, len(prior), -1)
            covariance = np.tile(prior, (grouping.n_levels, 1, 1, 1))
            levels = Regressions(grouping.codes, 1, 1)
            levels.prepare(columns[:, None], precision[:, None], covariance[levels.levels])
            covariance[levels.levels] = levels.covariance
            priors = np.tile(prior, (duals.shape[1], 1, 1))
            posteriors.append(Posterior(priors, sums.mT @ prior, covariance.repeat(len(priors), 1)))
        coef = duals.T @ self.base.study.inputs.design * (scale * self.variances)
        coef[:, 0] += fit.coef[:, 0]
        return self.base.terms(replace(fit, coef=coef, posteriors=posteriors))

    def _by_level(self, grouping: int, columns: Floats) -> sparse.csr_array:
        """Each level gets columns of its own."""
        ids, q = self.base.problem.groupings[grouping], columns.shape[1]
        places = ids.codes.clip(min=0)[:, None] * q + np.arange(q)
        values = columns * (ids.codes >= 0)[:, None]
        parts = values.ravel(), places.ravel(), q * np.arange(len(columns) + 1)
        return sparse.csr_array(parts, (len(columns), ids.n_levels * q))


@dataclass(frozen=True)
class Process:
    """Its variances were learned on all rows, and all else is learned on each fold."""

    study: Study
    splits: list[Split]
    lines: Lines
    curves: list[Shared | ByTask]
    covariance: Covariance  # of both
    likelihood: Likelihood
    degrees: float  # of freedom, spent on all rows to learn the variances and lengths
    start: Floats  # links near the mode: (n, 1 or a fold, n_outputs)
    scale: float = 1.0  # of all the variances

    @cached_property
    def mode(self) -> Mode:
        """On each fold, and last on all rows."""
        study, trains = self.study, [split.train for split in self.splits]
        weight = study.weight[:, None] * np.column_stack([*trains, np.ones(len(study))])
        offset = study.offset + self.lines.base.fit.coef[:, 0]
        return find_mode(
            self.covariance, self.scale, self.likelihood, study.y, weight, offset, self.start
        )

    @cached_property
    def links(self) -> Floats:
        """Held out, and moved back from y as far as what all rows decided has brought them."""
        links, slopes = np.full(self.study.offset.shape, np.nan), self.lines.base.slopes
        for number, split in enumerate(self.splits):
            links[split.test] = self.mode.links[split.test, number]
        if slopes is not None and slopes.optimism is not None:
            links -= slopes.optimism
        return self._moved_back(links, self.degrees / self.study.weight.sum())

    def _moved_back(self, links: Floats, leverage: float) -> Floats:
        filled = np.where(np.isnan(links), self.mode.links[:, -1], links)
        step = self.likelihood.working(self.study.y[:, None], filled, least=0.1)[0] - filled
        return links - min(leverage / links.shape[1], LARGEST_LEVERAGE) * step

    @cached_property
    def loss(self) -> float:
        return self.loss_of(self.links)

    def loss_of(self, links: Floats) -> float:
        """A row, on those that are held out here."""
        rows = ~np.isnan(self.links[:, 0])
        values = self.likelihood.value(self.study.y[rows, None], links[rows])
        return float(np.average(values, 0, self.study.weight[rows])[0])

    def on_levels(self, name: str, grouping: int, splits: list[Split]) -> Member:
        """The error that only new levels have was tuned on as few cases as there are levels."""
        moved = replace(self, splits=splits, start=self.mode.links[:, -1:])
        novel = 1 - self.loss / moved.loss if moved.loss > self.loss > 0 else 0.0
        return moved.member(name, novel * self.degrees / self.study.n_levels[grouping])

    def terms(self, fold: int) -> list[Term]:
        duals, precision = self.mode.duals[:, fold], self.mode.precision[:, fold].mean(axis=1)
        curves = [curve.term(duals, precision, self.scale) for curve in self.curves]
        return [*curves, *self.lines.terms(duals, precision, self.scale)]

    def member(self, name: str, leverage: float = 0.0) -> Member:
        study, likelihood, rows = self.study, self.likelihood, ~np.isnan(self.links[:, 0])
        if not likelihood.is_quadratic:
            y, weight = study.y[rows, None], study.weight[rows, None]
            likelihood = refitted(likelihood, y, weight, self.mode.links[rows, -1])

        whole, links = self.terms(-1), self._moved_back(self.links, leverage)
        variance = np.full(links.shape, np.nan)
        smearing = Smearing.after(
            whole, study.inputs, study.y, study.weight, likelihood, study.offset
        )
        for number, split in enumerate(self.splits):
            test, terms, inputs = split.test, self.terms(number), study.inputs.take(split.test)
            variance[test] = variance_sum(terms, inputs)
            links[test] = tempered(
                links[test], terms + smearing, inputs, likelihood, variance[test]
            )

        def finish(weight: Floats) -> Fitted:
            given = [] if study.given is None else [study.given.term()]
            return Fitted([*given, *whole, *smearing], likelihood, self.lines.base.fit.covariance)

        return Member(
            name, links, variance, likelihood, finish, is_nonlinear=True, has_posterior=True,
            on_levels=partial(self.on_levels, name),
        )  # fmt: skip
