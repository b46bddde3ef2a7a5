"""Members that end in a mixed model: on the design, or on what a shared part leaves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyfit._default.member import Fitted, Member
from manyfit._default.study import Split, Study
from manyfit._default.varying import Slopes
from manyfit._methods.mixed.fit import fit_at, fit_mixed
from manyfit._methods.mixed.problem import Grouping, MixedFit, MixedProblem, Posterior
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.means import tempered
from manyfit._model.terms.base import Term
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.linear import Linear
from manyfit._model.terms.smearing import Smearing
from manyfit._threads import parallel_map
from manyfit._typing import Floats

LARGEST_LEVERAGE = 0.3


@dataclass(frozen=True)
class Shared:
    """A shared part that was cross-fitted, so that no row's link has seen that row."""

    links: Floats  # (n, n_outputs), less the offset
    terms: Callable[[], list[Term]]
    rounds: int = 0  # of boosting
    gains: Floats | None = None  # how far each column's splits lowered the training loss
    # The past cannot be cross-fitted. So on forward folds each has its own links, at all rows, and
    # `links` come from all rows.
    by_fold: list[Floats] | None = None


@dataclass(frozen=True)
class Mixed:
    """A mixed model whose variances were learned on all rows, and all else on each fold."""

    study: Study
    splits: list[Split]
    problem: MixedProblem
    fit: MixedFit
    slopes: Slopes | None
    shared: Shared | None
    new: int | None = None  # the grouping whose whole levels the folds hold out

    @classmethod
    def learn(
        cls, study: Study, splits: list[Split], slopes: Slopes | None = None,
        shared: Shared | None = None, start: "Mixed | None" = None,
    ) -> "Mixed":  # fmt: skip
        """With `shared` the only shared weight is an intercept."""
        alike, groupings = None, None
        if start is not None and start.slopes is slopes:
            alike, groupings = start.fit, start.problem.groupings  # which may be as large as X
        problem = mixed_problem(study, slopes, shared, groupings)
        if start is not None and slopes is not None and slopes.prior is not None:
            prior = alike.posteriors[0].prior if alike else slopes.prior
            fit = _with_prior(problem, start.fit, prior)
        else:
            fit = fit_mixed(problem, alike, rough=True)
        return cls(study, splits, problem, fit, slopes, shared)

    def moved(self, grouping: int, splits: list[Split], shared: Shared | None) -> "Mixed":
        """With the same variances, on folds of whole levels and a shared part fitted on those."""
        offset = self.study.offset + (0.0 if shared is None else shared.links)
        problem = replace(self.problem, offset=offset)
        return replace(self, splits=splits, problem=problem, shared=shared, new=grouping)

    def fold_offset(self, number: int) -> Floats:
        """New levels go without what is given, though the fold's other rows have it."""
        offset, test = self.problem.offset, self.splits[number].test
        if self.shared is not None and self.shared.by_fold is not None:
            offset = self.study.offset + self.shared.by_fold[number]
        if (given := self.study.given) is not None and self.new in given.groupings:
            offset = offset.copy()
            offset[test] -= given.links[test]
        return offset

    @cached_property
    def folds(self) -> list[MixedFit]:
        problem = self.problem

        def fit_fold(number: int) -> MixedFit:
            weight, offset = problem.weight * self.splits[number].train, self.fold_offset(number)
            return fit_at(replace(problem, weight=weight, offset=offset), self.fit)

        return parallel_map(fit_fold, range(len(self.splits)))

    def held_out(self, of: Callable[[MixedFit], Sequence[Term]], variance: bool = False) -> Floats:
        """The sum of some terms, or of their variances, from the fold that held each row out."""
        out = np.full((len(self.study), self.study.n_outputs), np.nan)
        for split, fit in zip(self.splits, self.folds, strict=True):
            rows, out[split.test] = self.study.inputs.take(split.test), 0.0
            for term in of(fit):
                out[split.test] += term.variance(rows) if variance else term.predict(rows)
        return out

    def terms(self, fit: MixedFit) -> list[Term]:
        return mixed_terms(self.study, fit, self.slopes)

    def smearing(self, fit: MixedFit, weight: Floats, rest: Floats) -> list[Smearing]:
        study = self.study
        return Smearing.after(self.terms(fit), study.inputs, study.y, weight, fit.likelihood, rest)

    def effects(self, fit: MixedFit) -> list[Effects]:
        return _effects(self.study, fit, self.slopes)

    def member(self, name: str) -> Member:
        def on_levels(grouping: int, splits: list[Split]) -> Member:
            return self.moved(grouping, splits, self.shared).validated

        return replace(self.validated, name=name, on_levels=on_levels)

    def gain_over(self, other: "Mixed") -> float:
        """In held-out log likelihood a row, with this model's noise."""
        mine, theirs = self.validated.averaged, other.validated.averaged
        rows, value = ~np.isnan(mine[:, 0] + theirs[:, 0]), self.fit.likelihood.value
        y, weight = self.study.y[rows, None], self.study.weight[rows]
        return float(np.average(value(y, theirs[rows]) - value(y, mine[rows]), 0, weight)[0])

    @cached_property
    def validated(self) -> Member:
        links, variance = self.held_out(self.terms), self.held_out(self.terms, variance=True)
        trained = self.study.weight * self.splits[-1].train  # one fold's factor does for all
        smearing = self.smearing(self.folds[-1], trained, self.fold_offset(-1))
        for number, (split, fit) in enumerate(zip(self.splits, self.folds, strict=True)):
            rows, terms = split.test, [*self.terms(fit), *smearing]
            link, inputs = (
                links[rows] + self.fold_offset(number)[rows],
                self.study.inputs.take(rows),
            )
            links[rows] = tempered(link, terms, inputs, fit.likelihood, variance[rows])
        return Member(
            "", links - self._optimism(links), variance, self.fit.likelihood, self._finish,
            is_nonlinear=self.shared is not None, has_posterior=True, reweighted=self._reweighted,
        )  # fmt: skip

    def _optimism(self, links: Floats) -> Floats | float:
        """How far each held-out link has come towards its y, through what all rows decided."""
        slopes, likelihood, y = self.slopes, self.fit.likelihood, self.study.y[:, None]
        degrees = sum(chosen.degrees for chosen in _by_grouping(self.study, slopes) if chosen)
        if not degrees or (slopes is not None and slopes.optimism is not None):
            return 0.0 if slopes is None or slopes.optimism is None else slopes.optimism
        links = np.nan_to_num(links)
        step = likelihood.working(y, links, least=0.1)[0] - links
        return step * min(degrees / self.study.weight.sum(), LARGEST_LEVERAGE)

    def _reweighted(self, weight: Floats) -> Member:
        return replace(self, problem=replace(self.problem, weight=weight)).validated

    def _finish(self, weight: Floats) -> Fitted:
        problem = replace(self.problem, weight=weight)
        fit = self.fit if weight is self.problem.weight else fit_at(problem, self.fit)
        fit.status.note()
        shared = [] if self.shared is None else self.shared.terms()
        given = [] if self.study.given is None else [self.study.given.term()]
        smearing = self.smearing(fit, self.study.weight, self.problem.offset)
        terms = [*shared, *given, *self.terms(fit), *smearing]
        return Fitted(terms, fit.likelihood, None if shared else fit.covariance)


def _by_grouping(study: Study, slopes: Slopes | None) -> list[Slopes | None]:
    """Members differ in the task's slopes, and have those of the study for the other groupings."""
    return [study.varying.get(g) if g else slopes for g in range(len(study.n_levels))]


def _groupings(study: Study, slopes: Slopes | None) -> list[Grouping]:
    return [
        Grouping(np.ascontiguousarray(codes), count)
        if chosen is None
        else Grouping(np.ascontiguousarray(codes), count, chosen.columns(study), chosen.structure)
        for codes, count, chosen in zip(
            study.inputs.levels.T, study.n_levels, _by_grouping(study, slopes), strict=True
        )
    ]


def mixed_problem(
    study: Study, slopes: Slopes | None, shared: Shared | None,
    groupings: list[Grouping] | None = None,
) -> MixedProblem:  # fmt: skip
    groupings = groupings or _groupings(study, slopes)
    X = study.inputs.design if shared is None else np.ones((len(study), 1))
    offset = study.offset + (0.0 if shared is None else shared.links)
    return MixedProblem(study.likelihood, study.y, X, groupings, study.weight, offset, True)


def mixed_terms(study: Study, fit: MixedFit, slopes: Slopes | None) -> list[Term]:
    """The shared weights, then each grouping's effects."""
    width, p = study.inputs.design.shape[1], fit.coef.shape[1]
    coef, covariance = np.pad(fit.coef, [(0, 0), (0, width - p)]), None
    # Through a curved link, a mean over shrunk weights' errors would be ruled by the tails of their
    # normal approximation: where classes are nearly separable, or a feature lies far out.
    if p == width > 1 and (fit.likelihood.link == "identity" or not fit.ridge.any()):
        # The effects absorb an error in the intercept, so only that of the weights counts.
        covariance = np.pad(fit.covariance[:, 1:p, 1:p], [(0, 0), (1, 0), (1, 0)])
    return [Linear(coef, covariance), *_effects(study, fit, slopes)]


def _effects(study: Study, fit: MixedFit, slopes: Slopes | None) -> list[Effects]:
    terms, width = [], study.inputs.design.shape[1]
    pairs = zip(fit.posteriors, _by_grouping(study, slopes), strict=True)
    for grouping, (posterior, chosen) in enumerate(pairs):
        own = chosen or Slopes(np.eye(1, width))
        mean, spread = posterior.mean, posterior.covariance
        if own.centers is not None:
            shift = np.tile(np.eye(len(own.basis)), (len(own.centers), 1, 1, 1))
            shift[:, 0, 0] -= own.centers
            mean, spread = (shift @ mean[..., None])[..., 0], shift @ spread @ shift.swapaxes(2, 3)
        terms.append(Effects(grouping, own.basis, posterior.prior, mean, spread))
    return terms


def _with_prior(problem: MixedProblem, start: MixedFit, prior: Floats) -> MixedFit:
    """The fit at this prior for the tasks, and at the other variances of `start`.

    Such a prior is known only relative to the noise. For a normal y, the scale of both has a
    closed form.
    """
    shape, p = (problem.groupings[0].n_levels, *prior.shape), problem.X.shape[1]
    dropped = len(start.ridge) - p  # the shared weights, if trees have taken their place

    def at(scale: float, likelihood: Likelihood) -> MixedFit:
        task = Posterior(scale * prior, np.zeros(shape[:-1]), np.broadcast_to(prior, shape))
        held = replace(
            start, likelihood=likelihood, coef=start.coef[:, :p], ridge=start.ridge[:p],
            covariance=start.covariance[:, dropped:, dropped:],
            posteriors=[task, *start.posteriors[1:]],
        )  # fmt: skip
        return fit_at(problem, held)

    fit, likelihood, y = at(1.0, start.likelihood), start.likelihood, problem.y[:, None]
    if not (likelihood.is_quadratic and isinstance(likelihood, NumericLikelihood)):
        return fit
    effects = fit.fitted - problem.offset - problem.X @ fit.coef.T
    gradient = likelihood.gradient(y, fit.fitted)
    squares = gradient * (gradient / likelihood.information(y, fit.fitted) - effects)
    scale = np.average(squares, 0, problem.weight)[0].clip(min=1e-6)
    return at(scale, likelihood.scaled(scale))
