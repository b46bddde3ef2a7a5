"""Fitting every class at given strengths, with restarts."""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.subcategories.alternation import Fit, alternate, best_start
from manyfit._methods.subcategories.convex import Point, Problem
from manyfit._methods.subcategories.dual import score_rows
from manyfit._methods.subcategories.examples import Examples
from manyfit._methods.subcategories.starts import clusterings
from manyfit._typing import Array

ROUGH_TOL = 2e-2  # enough to rank starts


@dataclass(frozen=True)
class Settings:
    n_subcategories: int
    has_offsets: bool
    compound_weight: float
    n_init: int
    tol: float
    max_iter: int
    seed: int


@dataclass(frozen=True)
class Strengths:
    alpha: float
    task_alpha: float | None  # None where there are no offsets


def positive_labels(n_classes: int) -> range:
    """The classes that get a model of their own."""
    return range(1, 2) if n_classes == 2 else range(n_classes)


def make_problem(
    examples: Examples, count: Array, label: int, settings: Settings, strengths: Strengths
) -> Problem:
    """`count` is each row's weight, with 0 for those that are held out."""
    weights, rates = [1.0, 0.0], [1 / strengths.alpha, 0.0]
    if strengths.task_alpha is not None:
        weights = [settings.compound_weight, 1.0]
        rates[1] = len(np.unique(examples.task[count > 0])) / strengths.task_alpha
    sign = np.where(examples.label == label, 1.0, -1.0)
    return Problem(examples, sign, np.outer(count / count.sum(), weights), np.array(rates))


def fit_class(examples: Examples, label: int, settings: Settings, strengths: Strengths) -> Fit:
    """Alternate roughly from each start, then finish the one with the least objective."""
    problem = make_problem(examples, examples.count, label, settings, strengths)
    size, rough = settings.n_subcategories, max(settings.tol, ROUGH_TOL)
    positives = np.flatnonzero(problem.sign > 0)
    starts = clusterings(examples, positives, size, settings.n_init, settings.seed)
    best, _ = best_start(problem, starts, size, rough, settings.max_iter)
    return alternate(problem, best, settings.tol, settings.max_iter)


def adapt_class(
    examples: Examples, label: int, shared: Array, rate: float, settings: Settings
) -> Fit:
    """Fit only offsets, to shared models (n_subcategories, n_features + 1) in the user's units.

    `rate` is ``T / (N task_alpha)`` with the T and N of the first fit.
    """
    sign = np.where(examples.label == label, 1.0, -1.0)
    problem = Problem(examples, sign, np.outer(examples.count, [0.0, 1.0]), np.array([0.0, rate]))
    point = Point.zero(problem, len(shared))
    point.weights[0] = examples.pack(shared)
    used, scores = np.ones(len(shared), bool), np.zeros(point.dual.shape)
    score_rows(examples.arrays, problem.rows, point.weights, used, scores)
    start = Fit(point, scores.argmax(axis=2), used)
    return alternate(problem, start, settings.tol, settings.max_iter)
