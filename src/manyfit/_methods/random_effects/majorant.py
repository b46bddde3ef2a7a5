"""A stand-in for the marginal likelihood whose cost grows only in proportion to the features.

The shared weights tie all tasks together through a matrix of features by features. With their
posterior held fixed, as in a step of EM, what is left is a sum over tasks of log det K_t and
tr(K_t^-1 F_t F_t'), where F_t F_t' is the expected outer product of the task's residuals.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrmm

from manyfit._methods.random_effects.marginal import (
    Covariance,
    Mixed,
    Mode,
    Setting,
    Table,
    products,
    working_table,
)
from manyfit._methods.random_effects.marginal_kernels import through_tasks
from manyfit._methods.rows.design import DenseDesign
from manyfit._methods.rows.tasks import Block, PerBlock
from manyfit._typing import Floats


@dataclass(frozen=True)
class Majorant:
    """For a quadratic loss. At `mode` it has the value and the gradient of the likelihood."""

    mixed: Mixed
    mode: Mode
    factors: PerBlock
    squares: float  # the sum of the traces, at `mode`
    log_det: float

    @classmethod
    def at(cls, mixed: Mixed, mode: Mode) -> "Majorant":
        inside = np.ix_(np.ones(len(mode.shared), bool), mixed.mask, mixed.mask)
        roots = np.zeros(mode.uncertainty.shape)
        roots[inside] = np.linalg.cholesky(mode.uncertainty[inside])
        setting = mixed.at(mode.covariance)
        factors = mixed.data.map(_factor, setting, mixed.tables, mode.shared, roots, mode.noise)
        return cls(
            mixed, mode, factors, *mixed.data.total(_sums, setting, mixed.tables, factors)[:2]
        )

    def evaluate(self, covariance: Covariance) -> tuple[float, Floats, float]:
        """The value, its gradient in D along the loadings, and the noise's variance."""
        mixed = self.mixed
        squares, log_det, information, explained = mixed.data.total(
            _sums, mixed.at(covariance), mixed.tables, self.factors
        )
        growth = squares / self.squares
        value = self.mode.value + (self.squares * np.log(growth) + log_det - self.log_det) / 2
        return value, (information - explained / growth) / 2, self.mode.noise * growth


def _factor(
    block: Block, setting: Setting, table: Table | None, shared: Floats, roots: Floats, noise: float
) -> Floats:
    """The F_t, one below the other."""
    rows, starts = table or working_table(block, setting, None)
    residual = rows @ np.append(-shared[block.group], 1.0) / np.sqrt(noise)
    spread = dtrmm(1.0, roots[block.group].T, rows[:, :-1].T).T  # rows @ a lower triangle
    wide = np.column_stack([spread, residual, np.zeros(len(rows))])
    return DenseDesign(wide, starts).row_factor(np.ones(rows.shape[1]))


def _sums(
    block: Block, setting: Setting, table: Table | None, factor: Floats
) -> tuple[float, float, Floats, Floats]:
    rows, starts = table or working_table(block, setting, None)
    (both, _), log_det = Table(np.hstack([rows, factor]), starts).whitened(setting.covariance)
    factor, loadings = both[:, rows.shape[1] :].copy(), setting.covariance.loadings
    explained = products(both, through_tasks(factor, starts, factor, both, starts), loadings)
    return float(np.vdot(factor, factor)), log_det, products(both, both, loadings), explained
