"""The binomial distribution with a logit link: the successes in a known number of trials."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.likelihoods.logistic import sigmoid, softplus
from manyfit._model.likelihoods.numeric import LogitLink
from manyfit._typing import Bools, Floats


@dataclass(frozen=True)
class Binomial(LogitLink):
    """A fit takes y as a share, and a row of weight w as w times `trials` trials.

    So no solver need know of trials. `of_trials` gives the distribution of the rows' own counts.
    """

    trials: float = 1.0
    whole: float = 1.0  # y, if every trial succeeds
    # A row's trials may err together, through an effect of its own on the link.
    row_variance: float = 0.0
    correlation: float = 0.0  # that this gives two trials of a typical row
    name = "binomial"
    requirement = "from 0 to 1"

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        """Whether y is a whole number."""
        return bool(np.all(self.whole == self.trials))

    def admits(self, y: Floats) -> Bools:
        return (y >= 0) & (y <= self.whole)

    def of_trials(self, trials: Floats | None) -> Self:
        return self if trials is None else replace(self, trials=trials, whole=trials)  # type: ignore[arg-type]

    def independent(self, trials: Floats) -> Floats:
        """How many independent trials would say as much as those of one row."""
        return trials / (1 + self.correlation * (trials - 1))

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return self.trials * (softplus(fitted) - self._share(y) * fitted)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.trials * (sigmoid(fitted) - self._share(y))

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        smaller = sigmoid(-np.abs(fitted))
        return self.trials * smaller * (1 - smaller)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        return -self.curvature(y, fitted) * np.tanh(fitted / 2)

    def normalizer(self, y: Floats) -> Floats:
        from scipy.special import betaln

        successes = self._share(y) * self.trials
        return betaln(successes + 1, self.trials - successes + 1) + np.log1p(self.trials)

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return self.whole * super().mean(fitted, variance)

    def link_around(self, mean: Floats, variance: Floats) -> Floats:
        return super().link_around(mean, variance + self.row_variance)

    def _mixed_cdf(self, y: Floats, fitted: Floats, variance: Floats) -> Floats:
        return super()._mixed_cdf(y, fitted, variance + self.row_variance)

    def cdf(self, y: Floats, fitted: Floats) -> Floats:
        from scipy.special import betainc

        successes = np.round(self._share(y) * self._count)
        inside = successes.clip(0, self._count - 1)
        level = betainc(self._count - inside, inside + 1, sigmoid(-fitted))
        return np.where(successes == inside, level, successes > 0)

    def below(self, y: Floats) -> Floats:
        return y - np.maximum(self.whole, 1.0) / self._count

    @property
    def _count(self) -> Floats:
        """A table's mean number of trials need not be whole."""
        return np.maximum(np.round(self.trials), 1.0)

    def _share(self, y: Floats) -> Floats:
        return y / np.maximum(self.whole, 1.0)

    def _at(self, link: Floats) -> Floats:
        successes = np.minimum(np.floor(sigmoid(link) * (self._count + 1)), self._count)
        return successes * self.whole / self._count

    def _step(self, y: Floats) -> Floats:
        return self.link_for(self._share(y) + 0.5 / self._count)
