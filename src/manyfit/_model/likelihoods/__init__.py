"""Losses and likelihoods, one file each. A new one joins `LOSSES` and so inherits its tests.

Importing this package loads NumPy alone. SciPy's special functions are imported where they are
used, which is in fitting and in the quantiles of the skewed distributions.
"""

from manyfit._model.likelihoods.absolute import Absolute
from manyfit._model.likelihoods.base import ConvexLoss, Likelihood, Loss
from manyfit._model.likelihoods.beta import Beta
from manyfit._model.likelihoods.binomial import Binomial
from manyfit._model.likelihoods.gamma import Gamma
from manyfit._model.likelihoods.hinge import Hinge
from manyfit._model.likelihoods.huber import Huber
from manyfit._model.likelihoods.logistic import Logistic
from manyfit._model.likelihoods.lognormal import Lognormal
from manyfit._model.likelihoods.multinomial import Multinomial
from manyfit._model.likelihoods.negative_binomial import NegativeBinomial
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.likelihoods.ordinal import Ordinal
from manyfit._model.likelihoods.poisson import Poisson
from manyfit._model.likelihoods.squared import Squared
from manyfit._model.likelihoods.student_t import StudentT
from manyfit._model.likelihoods.tweedie import Tweedie
from manyfit._model.likelihoods.zero_inflated import ZeroInflated
from manyfit._model.records import storable

__all__ = [
    "CLASS_LOSSES", "LOSSES", "NUMBER_LOSSES", "Absolute", "ConvexLoss", "Gamma", "Hinge", "Huber",
    "Likelihood", "Logistic", "Lognormal", "Loss", "Multinomial", "NegativeBinomial", "Ordinal",
    "Poisson", "Squared", "StudentT", "make_loss",
]  # fmt: skip

LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (
        Squared(), Huber(), Absolute(), StudentT(), Poisson(), NegativeBinomial(), ZeroInflated(),
        Gamma(), Lognormal(), Tweedie(), Beta(), Binomial(), Logistic(), Hinge(), Ordinal(),
        Multinomial(),
    )
}  # fmt: skip
for _loss in LOSSES.values():
    storable(f"loss_{_loss.name}")(type(_loss))

# What `ManyfitRegressor` and `ManyfitClassifier` take. "logistic" stands for the multinomial too.
NUMBER_LOSSES = tuple(name for name, loss in LOSSES.items() if isinstance(loss, NumericLikelihood))
CLASS_LOSSES = tuple(
    name
    for name, loss in LOSSES.items()
    if isinstance(loss, Likelihood) and loss.n_outputs == 1 and name not in NUMBER_LOSSES
)


def make_loss(name: str, huber_delta: float = 1.0) -> ConvexLoss:
    loss = Huber(huber_delta) if name == Huber.name else LOSSES[name]
    assert isinstance(loss, ConvexLoss)
    return loss
