"""The plain mixed model, in which nothing is chosen or blended."""

from dataclasses import asdict, replace

import numpy as np

from manyfit._default.calibrate import Outcome, Tried, with_noise
from manyfit._default.contest import Contest
from manyfit._default.members import baselines
from manyfit._default.mixed import Mixed, mixed_problem, mixed_terms
from manyfit._default.study import Split, Study
from manyfit._methods.mixed.fit import fit_at, fit_mixed
from manyfit._methods.mixed.problem import MixedFit, MixedProblem
from manyfit._model.model import BlendMember, Model
from manyfit._model.sampling import Sampling
from manyfit._model.terms.base import Term
from manyfit._model.terms.linear import Linear
from manyfit._model.terms.smearing import Smearing
from manyfit._typing import Floats

NAME = "linear mixed model"
VALIDATED_ROWS = 10_000  # a larger table is spared the folds, which only `summary` would use


def fit_plain(study: Study, splits: list[Split], noise: str) -> tuple[Outcome, MixedFit]:
    """With no `splits` there are no held-out figures, and all tasks have one noise."""
    problem, slopes = plain_problem(study), study.varying.get(0)
    fit, held_out, ratios, tried = fit_mixed(problem), None, None, []
    fit.status.note()
    if splits:
        member = Mixed(study, splits, problem, fit, slopes, None).member(NAME)
        own = "task" if noise == "task" else "shared"
        held_out, ratios, weight = with_noise(
            study, splits, fit.likelihood, member.blended, member, own
        )
        others = baselines.propose(Contest(study, splits))
        held_out = held_out.beside({str(other.baseline): other.means for other in others})
        tried = [Tried(member, None, 1.0)]
        if ratios is not None:
            fit = fit_at(replace(problem, weight=weight), fit)
    terms = plain_terms(study, fit)
    terms += Smearing.after(
        terms, study.inputs, study.y, study.weight, fit.likelihood, study.offset, is_plain=True
    )
    outcome = Outcome(plain_model(fit, terms, ratios), fit.covariance, tried, held_out)
    return replace(outcome, sampling=sampling_of(fit, weight_sums(study.weight))), fit


def plain_problem(study: Study) -> MixedProblem:
    problem = mixed_problem(study, study.varying.get(0), None)
    return replace(problem, shrink=False, is_noise_known=study.is_noise_known)


def weight_sums(weight: Floats) -> Floats:
    """The number of rows, and the sums of their weights and of the weights' logarithms."""
    return np.array([len(weight), weight.sum(), np.log(weight).sum()])


def sampling_of(fit: MixedFit, sums: Floats) -> Sampling | None:
    """Weights whose mean is 1 scale each row's variance, which its normal density then shows."""
    count, total, logs = sums
    if fit.sampling is None or not (fit.likelihood.is_quadratic and np.isclose(total, count, 0.01)):
        return fit.sampling
    return replace(fit.sampling, objective=fit.sampling.objective - logs / 2)


def plain_terms(study: Study, fit: MixedFit) -> list[Term]:
    terms = mixed_terms(study, fit, study.varying.get(0))
    if fit.unidentified.separated:  # a mean over such weights' errors would be anything at all
        terms[0] = Linear(fit.coef)
    return terms


def plain_model(fit: MixedFit, terms: list[Term], noise_ratios: Floats | None = None) -> Model:
    n_tasks = len(fit.posteriors[0].mean) if fit.posteriors else 1
    return Model(
        fit.likelihood.name, asdict(fit.likelihood), [BlendMember(NAME, terms)],  # type: ignore[call-overload]
        np.ones((3, 1)), np.zeros((3, len(fit.coef))), 0, np.zeros(n_tasks), False, noise_ratios,
        overlap=1.0 if fit.sampling is None else min(fit.sampling.overlap, 1.0),
    )  # fmt: skip
