"""The plain model with one grouping, on blocks of whole tasks that may lie on other machines.

A quadratic loss sends each task's cross-products once. Any other finds each block's modes where the
block is, and sends sums.
"""

from dataclasses import replace

import numpy as np

from manyfit._methods.mixed import convert
from manyfit._methods.mixed.design import Design, Gram
from manyfit._methods.mixed.fit import EXACT, MAX_ITER, MODE_TOL, PLAIN, TOL, finish_plain
from manyfit._methods.mixed.identification import unidentified
from manyfit._methods.mixed.laplace import Laplace, Method
from manyfit._methods.mixed.problem import MixedFit, MixedProblem
from manyfit._methods.mixed.reml import Products, Reml
from manyfit._methods.mixed.sampling import sampling_of
from manyfit._methods.mixed.search import Solution, Terms, descend
from manyfit._methods.mixed.units import Rows, Squares, Units
from manyfit._methods.mixed.variances import Moments
from manyfit._methods.rows.tasks import PerBlock, TaskData
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Floats


def fit_blocks(data: TaskData, pilot: MixedProblem, start: MixedFit) -> MixedFit:
    """Each block is a `MixedProblem` that numbers its own levels; the fit has them block by block.

    `pilot` holds some of the tasks, and `start` is its fit. No rows' links are returned.
    """
    units = Units.of(pilot, data.total(Squares.of))
    rows = replace(data, blocks=data.map(_rows, units))
    counts = np.concatenate([own for (own,) in rows.gather(rows.map(Rows.counts))])
    design = Design([np.zeros(0, np.int64)], [len(counts)], [np.zeros((0, units.roots[0].q))])
    entries, parameters = convert.first_point(units, False, start)
    if units.likelihood.is_quadratic:
        products = _joined(rows.gather(rows.map(Products.of, units)))
        reml = Reml(design, products, units, False, EXACT)
        point, status = descend(reml, reml.at(entries), TOL / 100, MAX_ITER)
        solution, curvature = point.terms.solution, None
        covariance = convert.conditional_covariance(reml, point)
        sampling = sampling_of(units, design, products, reml, point)
    else:
        coef = start.coef[0] - units.intercept * np.eye(len(units.basis))[0]
        x = np.concatenate([entries, np.linalg.lstsq(units.basis, coef)[0], parameters])
        laplace = _SummedLaplace(rows, units.rows(pilot), units)
        point, covariance, status = finish_plain(laplace, x, None, MODE_TOL)
        solution = laplace.at(point.x).terms.solution
        products = _joined(rows.gather(rows.map(Products.at_mode, laplace.modes)))
        curvature = products.XX[:-1, :-1]
        effects, variances = zip(*rows.gather(rows.map(_posterior, laplace.modes)), strict=True)
        solution = replace(
            solution, effects=[np.concatenate(effects)], variances=[np.concatenate(variances)]
        )
        point = replace(point, terms=replace(point.terms, solution=solution))
        sampling = sampling_of(units, design, products, laplace, point)
    grouping = replace(pilot.groupings[0], codes=design.codes[0], n_levels=len(counts), Z=None)
    empty = replace(pilot, X=pilot.X[:0], offset=pilot.offset[:0], groupings=[grouping])
    fit = convert.in_users_units(empty, units, solution, covariance, status, sampling)
    return replace(fit, unidentified=unidentified(units, design, [counts], curvature, solution))


class _SummedLaplace(Laplace):
    def __init__(self, data: TaskData, pilot: Rows, units: Units) -> None:
        super().__init__(pilot, units, False, EXACT, PLAIN)
        self.data = data
        self.modes: PerBlock | None = None  # of the last point, from which the next one starts

    def data_terms(
        self,
        likelihood: Likelihood,
        factors: list[Floats],
        held: Floats,
        ridge: Floats,
        nearby: Solution | None,
    ) -> Terms:
        question = self.units, self.method, likelihood, factors, held
        self.modes, sums = self.data.map_and_total(_block_terms, self.modes, *question)
        value, moments, gradient, information = sums
        if value == np.inf:
            raise np.linalg.LinAlgError("A block's mode was not found.")
        solution = Solution(likelihood, held, np.zeros(0), factors, [], [], lambda: value)
        is_exact = likelihood.is_convex or not self.method.convex
        return Terms(value if is_exact else None, [moments], gradient, information, solution)


def _block_terms(
    rows: Rows,
    nearby: Solution | None,
    units: Units,
    method: Method,
    likelihood: Likelihood,
    factors: list[Floats],
    held: Floats,
) -> tuple[Solution | None, tuple[float, Moments, Floats | float, Floats | float]]:
    objective = Laplace(rows, units, False, EXACT, method)
    try:
        terms = objective.data_terms(likelihood, factors, held, np.zeros(len(held)), nearby)
    except np.linalg.LinAlgError:  # a wild trial step, which is no error of the worker's
        return nearby, (np.inf, Moments(*np.zeros((3, 1))), 0.0, 0.0)
    sums = terms.solution.value(), terms.moments[0], terms.gradient, terms.information
    return replace(terms.solution, value=float), sums


def _rows(problem: MixedProblem, units: Units) -> Rows:
    return units.rows(problem)


def _posterior(rows: Rows, mode: Solution) -> tuple[Floats, Floats]:
    return mode.effects[0], mode.variances[0]


def _joined(parts: list[Products]) -> Products:
    return Products(
        Gram([np.concatenate([part.ZZ.own[0] for part in parts])], {}),
        [np.concatenate([part.ZX[0] for part in parts])],
        np.sum([part.XX for part in parts], axis=0),
        sum(part.normalizer for part in parts),
    )
