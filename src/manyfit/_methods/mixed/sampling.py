"""What the error in the variances does to the weights' covariance, for Satterthwaite's rule.

A change in a root's entry changes the covariance of the standardised effects u by J. With M the
identity less their posterior covariance, the expected information is tr(J M J' M) / 2, and the
observed one is u' J M J' u less that. Both come from one solve with a few columns. A loss that is
not quadratic has the linear model at its mode, and the expected information.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.mixed.design import Design
from manyfit._methods.mixed.identification import open_directions
from manyfit._methods.mixed.kernels import block_diagonal, inner, paired, times
from manyfit._methods.mixed.laplace import FLAT
from manyfit._methods.mixed.precision import ROUNDING, Border, Factored, Precision
from manyfit._methods.mixed.reml import Products
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.search import Objective, Point
from manyfit._methods.mixed.units import Units
from manyfit._model.sampling import Sampling
from manyfit._typing import Bools, Floats

EFFORT = Effort(dense=400, probes=0, singles=0, rtol=1e-4)
# A trace is exact if each level has a probe. Else probes times levels make about PROBED signs,
# or PROBE_CELLS numbers over all groupings if those are more.
PROBED, PROBE_CELLS = 2**10, 2**15
MANY_LEVELS = 4096  # of a lone grouping: they are then as good as independent, and need no solve
LEAST_INFORMATION = 1e-9  # as a share of what there would be if the weights were known


def sampling_of(
    units: Units, design: Design, products: Products, objective: Objective, point: Point
) -> Sampling:
    """At the optimum of a plain model. The fit sets the objective, which depends on its units."""
    is_restricted, roots, p = units.likelihood.is_quadratic, units.roots, units.basis.shape[1]
    factors = [root.factor(x) for root, x in zip(roots, objective.split(point.x)[0], strict=True)]
    solution, moments = point.terms.solution, point.terms.moments
    model = _Linearised(
        design, products, factors, solution.factored or _factored(design, products, factors)
    )
    jacobians = [root.jacobians(factor) for root, factor in zip(roots, factors, strict=True)]
    if len(roots) == 1 and design.n_levels[0] > MANY_LEVELS:
        information = roots[0].fisher(jacobians[0], moments[0])
    else:
        expected, both = model.informations(jacobians, solution.effects)
        information = both - expected if is_restricted else expected
    curvings, scores, traces, moves, leverage = [], [], [], [], 0.0
    for root, factor, J, own, shifts in zip(
        roots, factors, jacobians, moments, model.factored.shifts, strict=True
    ):
        pairs = paired(shifts)
        learned = own.learned - (0.0 if is_restricted else pairs.trace(axis1=1, axis2=3))
        slope = (learned - own.squares) / 2  # of the restricted objective
        curvings.append(root.curving(factor, slope))
        scores.append(-np.tensordot(J, slope))
        traces.append(np.tensordot(J, learned) / 2)
        moves += list(np.tensordot(J, pairs, ((1, 2), (0, 2))))
        leverage += float(np.trace(learned))
    information, score = information + block_diagonal(*curvings), np.concatenate(scores)
    has_scale = getattr(units.likelihood, "noise", None) is not None and units.known_noise is None
    if has_scale:  # the log of a factor of all variances
        edge = np.append(np.concatenate(traces), max(units.n - p, 0.0) / 2)
        information = block_diagonal(information, np.zeros((1, 1)))
        information[-1] = information[:, -1] = edge
        moves, score = [*moves, np.eye(p)], np.append(score, p / 2)

    axes, is_informed = _standard_errors(information, moves)
    turn = units.basis @ model.factored.border.root
    errors = turn @ np.tensordot(axes.T, moves, 1) @ turn.T
    step = np.zeros(len(axes)) if is_restricted else score @ axes * is_informed
    n_variances = sum(root.size for root in roots) * units.has_groupings
    return Sampling(
        turn @ turn.T, errors, np.tensordot(step, errors, 1),
        open_directions(units, None if is_restricted else products.XX[:p, :p]), np.nan,
        p + n_variances + len(units.likelihood.parameters) * (units.known_noise is None),
        (p + leverage) / _apart(units, products, factors, point, turn @ turn.T),
    )  # fmt: skip


def _standard_errors(information: Floats, moves: list[Floats]) -> tuple[Floats, Bools]:
    """Columns that are independent errors of the parameters, and which of them are finite."""
    sizes = np.abs(information.diagonal()) + [np.vdot(move, move) / 2 for move in moves]
    scales = np.where(sizes > 0, sizes, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(information * scales * scales[:, None])
    axes = scales[:, None] * vectors * np.maximum(values, LEAST_INFORMATION) ** -0.5
    return axes, values > LEAST_INFORMATION


def _apart(
    units: Units, products: Products, factors: list[Floats], point: Point, covariance: Floats
) -> float:
    """What the rows' leverages would add up to, if the terms' errors were independent."""
    back = np.linalg.solve(units.basis.T @ units.basis, units.basis[1:].T)
    shared = np.vdot(back.T @ products.XX[:-1, :-1] @ back, covariance[1:, 1:])
    parts = zip(products.ZZ.own, factors, point.terms.solution.variances, strict=True)
    own = (np.einsum("abcd,ac,bd->", np.tensordot(G, V, (0, 0)), F, F) for G, F, V in parts)
    return max(float(shared + sum(own)), 1.0)


def _factored(design: Design, products: Products, factors: list[Floats]) -> Factored:
    precision = Precision(design, products.ZZ, factors, EFFORT)
    solved, explained = precision.solve([part[..., :-1] for part in products.ZX])
    whole = products.XX[:-1, :-1]
    border = Border.of(solved, whole - explained + np.diag(ROUNDING * whole.diagonal() + FLAT))
    return Factored(precision, border, border.shifts(precision)[0])


@dataclass(frozen=True)
class _Linearised:
    design: Design
    products: Products
    factors: list[Floats]
    factored: Factored

    def learned(self, k: int, columns: Floats) -> list[Floats]:
        """M times columns that lie in one grouping, in a form that is exact at a variance of 0."""
        precision, shifts = self.factored.precision, self.factored.shifts
        sides = self.design.times(self.products.ZZ, k, _turned(self.factors[k], columns))
        given = precision.effects(precision.solve(sides)[0])
        along = np.tensordot(shifts[k], columns, ((0, 1), (0, 1)))
        return [a - times(b, along) for a, b in zip(given, shifts, strict=True)]

    def informations(self, jacobians: list[Floats], effects: list[Floats]) -> tuple[Floats, Floats]:
        """The expected information, and its sum with the observed one."""
        total, traces, forms = sum(part.size for part in effects), [], []
        for k, (J, u) in enumerate(zip(jacobians, effects, strict=True)):
            n_levels, q, _ = u.shape
            signs = _probes(n_levels, max(-(-PROBED // n_levels), PROBE_CELLS // (q * total)))
            # A level's effects take turns, so the trace of its own block is exact, however uneven.
            probes = np.einsum("jc,ab->jacb", signs, np.eye(q)).reshape(n_levels, q, -1)
            plain, columns = self.learned(k, probes), np.concatenate([probes, u], axis=2)
            for one in J:
                turned = self.learned(k, _turned(one, columns))
                parts = list(zip(jacobians, turned, plain, effects, strict=True))
                traces.append([x for K, a, b, _ in parts for x in _forms(K, a[..., :-1], b)])
                forms.append([x for K, a, _, v in parts for x in _forms(K, a[..., -1:], v)])
        # Later groupings are smaller, so their probes are the more exact.
        expected, both = (np.tril(part) + np.tril(part, -1).T for part in (traces, forms))
        return expected / 2, both


def _probes(size: int, count: int) -> Floats:
    """Z with E[Z Z'] = I."""
    if count >= size:
        return np.eye(size)
    return (2.0 * np.random.default_rng(0).integers(2, size=(size, count)) - 1) / np.sqrt(count)


def _turned(matrix: Floats, columns: Floats) -> Floats:
    """One small matrix times each level's columns."""
    return matrix * columns if len(matrix) == 1 else matrix @ columns


def _forms(matrices: Floats, left: Floats, right: Floats) -> Floats:
    """For each matrix, the sum of left' matrix right over the levels and the columns."""
    return np.tensordot(matrices, inner(left, right))
