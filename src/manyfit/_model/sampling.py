"""How far the plain mixed model's standard errors can be trusted, given that variances are learned.

Everything is about contrasts: rows of multipliers of the weights on the design.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._model.records import storable
from manyfit._typing import Bools, Floats

LEAST_DF = 0.1  # with fewer, a contrast is confounded with a grouping
MOST_DF = 1e9  # more count as infinite
LEANING = 1e-6  # the most that an estimable contrast's squared cosine with an open direction is
MATCHED = 0.975  # the quantile at which degrees of freedom make up for a bias


@storable("sampling")
@dataclass(frozen=True)
class Sampling:
    covariance: Floats  # (p, p): of the weights in the linear model at the mode
    errors: Floats  # (k, p, p): its moves, for k independent standard errors of the variances
    bias: Floats  # (p, p): what restricted likelihood would add to it; 0 if that was used
    open: Floats  # (p, r): orthonormal directions in which the data leave the weights open
    objective: float  # the negative log likelihood, on the design's scale
    n_parameters: int
    overlap: float  # as in `Model`

    def is_estimable(self, contrasts: Floats) -> Bools:
        leaning = ((contrasts @ self.open) ** 2).sum(axis=1)
        return leaning <= LEANING * (contrasts**2).sum(axis=1)

    def df(self, contrasts: Floats) -> Floats:
        """Satterthwaite's degrees of freedom; NaN where the design gives no test.

        Maximum likelihood makes variances too small. Its degrees of freedom are lowered until a 95%
        interval is as wide as that of restricted likelihood.
        """
        from scipy.special import stdtridf, stdtrit

        variance, errors, bias = (
            np.vecdot(contrasts @ matrix, contrasts)
            for matrix in (self.covariance, self.errors, self.bias)
        )
        df = 2 * variance**2 / np.maximum((errors**2).sum(axis=0), variance**2 / MOST_DF + 1e-300)
        df[(df < LEAST_DF) | ~self.is_estimable(contrasts)] = np.nan
        low = (bias > variance / MOST_DF) & ~np.isnan(df)
        widened = stdtrit(df[low], MATCHED) * np.sqrt(1 + bias[low] / variance[low])
        df[low] = np.minimum(df[low], stdtridf(MATCHED, widened))
        return np.where(df > MOST_DF, np.inf, df)

    def joint_df(self, contrasts: Floats) -> float:
        """Of an F test, whose mean is matched to that of independent squares (Fai & Cornelius)."""
        if np.isnan(self.df(contrasts)).any():
            return np.nan
        each = self.df(np.linalg.eigh(contrasts @ self.covariance @ contrasts.T)[1].T @ contrasts)
        if not each.min() > 2:
            return float(each.min())
        excess = float(np.mean(2 / (each - 2)))
        return 2 + 2 / excess if excess else np.inf
