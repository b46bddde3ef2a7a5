"""The target as a likelihood takes it, refusing a value outside the loss's range."""

from dataclasses import dataclass, replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np

from manyfit._checks import Message, Option, preview, warn
from manyfit._model.likelihoods import LOSSES, Likelihood, Logistic, Multinomial, Ordinal
from manyfit._model.likelihoods.binomial import Binomial
from manyfit._model.likelihoods.numeric import LogLink, NumericLikelihood
from manyfit._predictors.roles import RolePredictor
from manyfit._table.assignment import Assignment
from manyfit._table.columns import read_trials
from manyfit._table.table import Table
from manyfit._table.targets import (
    class_positions,
    find_classes,
    numeric_target,
    read_target,
    target_name,
)
from manyfit._typing import Array, Bools, Floats, UserTable

SKEWED = 0.15  # the mean less the median, in deviations
ROUNDING = 0.02  # of a number of successes, when a share is multiplied by its weight


@dataclass(frozen=True)
class Target:
    y: Floats  # a number; the share of successes; -1 or +1 for two classes; or a class's position
    name: str  # for messages
    loss: str  # "auto" if that is still to be chosen
    classes: Array | None
    has_exposure: bool
    trials: Floats | None = None
    has_weights_as_trials: bool = False

    @classmethod
    def of(
        cls, table: Table, roles: Assignment, given: UserTable, weight: Floats, loss: str, *,
        classify: bool = False, classes: Array | None = None,
    ) -> Self:  # fmt: skip
        """That of a fit."""
        counted, has_exposure = weight > 0, roles.exposure is not None
        if classify:
            return cls.read(given, counted, loss, classify=True, classes=classes)
        target = replace(cls.read(given, counted, "auto"), has_exposure=has_exposure)
        if roles.trials is not None:
            if loss not in ("auto", Binomial.name) or has_exposure:
                other = Option("exposure") if has_exposure else Option("loss", loss)
                raise ValueError(
                    Message(Option("trials"), " is for the binomial loss, and cannot go with ",
                            other, "; leave one of them out.")
                )  # fmt: skip
            return target.out_of(read_trials(table, roles.trials), counted)
        if loss == "auto" and roles.is_plain:
            loss = "negative_binomial" if has_exposure else "squared"
        elif loss == "auto" and not has_exposure and _are_trials(weight, target.y):
            loss = Binomial.name
        return replace(target, loss=loss).checked(weight)

    @classmethod
    def later(
        cls, predictor: RolePredictor, table: Table, given: UserTable, weight: Floats | None
    ) -> Self:
        """That of rows which come after the fit, with the weights that the user gave, if any."""
        model, roles = predictor.model, predictor.roles
        counted = np.ones(table.n_rows, bool) if weight is None else weight > 0
        if predictor.labels is not None:
            return cls.read(given, counted, model.loss, classes=predictor.labels)
        target, likelihood = cls.read(given, counted, "auto"), model.likelihood
        if roles.trials is not None:
            place = roles.schema.align(table, predictor.estimator)[roles.trials]
            return target.out_of(read_trials(table, place), counted)
        if isinstance(likelihood, Binomial) and likelihood.trials != 1 and weight is not None:
            target = replace(target, trials=weight, has_weights_as_trials=True)
        if not model.is_loss_chosen:
            return replace(target, loss=model.loss).checked(counted if weight is None else weight)
        assert isinstance(likelihood, NumericLikelihood)
        inside = target.y.clip(*likelihood.support)
        if len(beyond := np.flatnonzero(counted & (inside != target.y))):
            warn(
                f"In {target.name}, row {beyond[0]} has {target.y[beyond[0]]:g}, beyond the range "
                f"of the {model.loss} loss that the fit chose. The {len(beyond):,} row(s) like it "
                "count as lying at its end; fit anew if they are real."
            )
        return replace(target, y=likelihood.nearest(inside), loss=model.loss)

    @classmethod
    def read(
        cls, given: UserTable, counted: Bools, loss: str, *, classify: bool = False,
        classes: Array | None = None, has_exposure: bool = False,
    ) -> Self:  # fmt: skip
        """Without the other columns. After fit, `loss` and `classes` are the model's."""
        values, name = read_target(given, len(counted), wide=False)[0], target_name(given)
        if classes is None and not classify:
            return cls(numeric_target(values, name), name, loss, None, has_exposure).checked(
                counted
            )
        if classes is None:
            classes = find_classes(values[counted])
            classes = _in_order(given, classes, name) if loss == "ordinal" else classes
        y = np.zeros(len(values))
        y[counted] = class_positions(classes, values[counted])
        is_binary = loss != "ordinal" and len(classes) == 2
        return cls(2 * y - 1 if is_binary else y, name, loss, classes, False)

    def checked(self, weight: Floats | Bools) -> Self:
        """Refuse what the loss does not admit. The binomial takes the weights for the trials."""
        counted, loss = weight > 0, Option("loss", self.loss)
        if self.loss == "auto":
            self._refuse(counted & (self.y < 0) & self.has_exposure, "an exposure needs 0 or more")
            return self
        likelihood = LOSSES[self.loss]
        if self.has_exposure and not isinstance(likelihood, LogLink):
            names = [name for name, own in LOSSES.items() if isinstance(own, LogLink)]
            raise ValueError(
                Message(Option("exposure"), " needs a loss with a log link, and ", loss,
                        f" has none; use one of {preview(names, len(names))}.")
            )  # fmt: skip
        is_bad = counted & ~likelihood.admits(self.y)
        if self.loss != Binomial.name:
            self._refuse(is_bad, Message(loss, f" needs it to be {likelihood.requirement}"))
            return self
        needs = Message(
            loss, " needs either a column of ", Option("trials"), ", or a share whose ",
            Option("sample_weight"), " is its number of trials",
        )  # fmt: skip
        self._refuse(is_bad | ((self.y % 1 > 0) & (weight <= 1) & counted), needs)
        if not (self.y % 1)[counted].any():  # single trials, whose weights are ordinary ones
            return self
        return replace(self, trials=weight.astype(float), has_weights_as_trials=True)

    def out_of(self, trials: Floats, counted: Bools) -> Self:
        """As the share of these trials."""
        is_bad = (self.y < 0) | (self.y > trials) | (self.y % 1 > 0)
        needs = Message("with ", Option("trials"), " it must be a whole number from 0 to the row's")
        self._refuse(counted & is_bad, needs)
        return replace(self, y=self.y / trials.clip(min=1), loss=Binomial.name, trials=trials)

    def weights(self, weight: Floats) -> Floats:
        """The user's, apart from any trials. A row with none counts for nothing."""
        if self.trials is None:
            return weight
        return np.where(self.trials > 0, 1.0 if self.has_weights_as_trials else weight, 0.0)

    def later_weights(self, predictor: RolePredictor, weight: Floats | None) -> Floats:
        """In the independent rows of the fit."""
        found = self.weights(np.ones(len(self.y)) if weight is None else weight)
        found = found if weight is None else found / predictor.weight_unit
        if self.trials is None:
            return found
        likelihood = predictor.model.likelihood
        assert isinstance(likelihood, Binomial)
        return found * likelihood.independent(self.trials.clip(min=1)) / likelihood.trials

    def likelihood(self, y: Floats) -> Likelihood:
        """For these rows. Until a loss is chosen, one on whose link y is about even will do."""
        if self.classes is None:
            name = self.loss
            if name == "auto":
                is_skewed = y.min() >= 0 and y.mean() - np.median(y) > SKEWED * y.std()
                name = "tweedie" if y.min() <= 0 else "lognormal"
                name = name if is_skewed or self.has_exposure else "squared"
            likelihood = LOSSES[name]
            assert isinstance(likelihood, Likelihood)
            return likelihood
        if self.loss == "ordinal":
            return Ordinal((1.0,) * (len(self.classes) - 2))
        return Logistic() if len(self.classes) == 2 else Multinomial(len(self.classes))

    def _refuse(self, is_bad: Bools, needs: str) -> None:
        if len(bad := np.flatnonzero(is_bad)):
            raise ValueError(
                Message(
                    f"In {self.name}, row {bad[0]} has {self.y[bad[0]]:g}, but ", needs,
                    f". Correct or drop the {len(bad):,} row(s) like it, or choose another ",
                    Option("loss"), ".",
                )
            )  # fmt: skip


def _are_trials(weight: Floats, y: Floats) -> bool:
    """Whether y is a share of which these weights make whole numbers, but for a stray one."""
    y, weight = y[weight > 0], weight[weight > 0]
    is_part = y % 1 > 0
    if y.min() < 0 or y.max() > 1 or (weight % 1).any() or (is_part & (weight == 1)).any():
        return False
    # A share that was printed with three decimals misses by up to this much.
    slack = np.clip(5e-4 * weight[is_part], ROUNDING, 0.2)
    successes = (y * weight)[is_part]
    is_whole = np.abs(successes - successes.round()) <= slack
    return len(successes) > 4 and bool(is_whole.mean() > 0.9)


def _in_order(given: UserTable, classes: Array, name: str) -> Array:
    """That of an ordered categorical, or of numbers, also where they are written as text."""
    series = nw.from_native(given, eager_only=True, allow_series=True, pass_through=True)
    labels = classes.tolist()
    if isinstance(series, nw.Series) and nw.is_ordered_categorical(series):
        return classes[np.argsort(list(map(series.cat.get_categories().to_list().index, labels)))]
    if getattr(given, "ordered", False) is True:  # a bare pandas.Categorical
        return classes[np.argsort(list(map(list(given.categories).index, labels)))]
    if not isinstance(labels[0], str):
        return classes
    try:
        return classes[np.argsort(list(map(float, labels)), kind="stable")]
    except ValueError:
        if len(classes) == 2:  # either order gives the same probabilities
            return classes
        raise ValueError(
            Message(
                Option("loss", "ordinal"), f" needs the order of the labels of {name}, which are "
                f"{preview(labels)}. Give them as numbers, or as an ordered categorical such as "
                "pandas.Categorical(y, [...], ordered=True) or a polars.Enum.",
            )
        ) from None  # fmt: skip
