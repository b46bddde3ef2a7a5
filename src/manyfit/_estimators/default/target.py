"""The target as a likelihood takes it, refusing a value outside the loss's range."""

from dataclasses import dataclass
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np

from manyfit._default.choose_loss import choose_loss
from manyfit._model.likelihoods import LOSSES, Likelihood, Logistic, Multinomial, Ordinal
from manyfit._table.targets import (
    class_positions,
    find_classes,
    numeric_target,
    read_target,
    target_name,
)
from manyfit._typing import Array, Bools, Floats, Ints, UserTable


@dataclass(frozen=True)
class Target:
    y: Floats  # a number; -1 or +1 for two classes; otherwise a class's position
    name: str  # for messages
    loss: str
    classes: Array | None
    has_exposure: bool

    @classmethod
    def read(
        cls, given: UserTable, counted: Bools, loss: str, *, has_exposure: bool = False,
        classify: bool = False, classes: Array | None = None,
    ) -> Self:  # fmt: skip
        """After fit, `loss` and `classes` are the model's."""
        values, name = read_target(given, len(counted), wide=False)[0], target_name(given)
        if classes is None and not classify:
            target = cls(numeric_target(values, name), name, loss, None, has_exposure)
            if loss != "auto":
                target._check(_likelihood(loss), counted)
            elif has_exposure:
                is_positive = (target.y[counted] > 0).all()
                target._check(_likelihood("gamma" if is_positive else "negative_binomial"), counted)
            return target
        if classes is None:
            classes = find_classes(values[counted])
            classes = _in_declared_order(given, classes) if loss == "ordinal" else classes
        y = np.zeros(len(values))
        y[counted] = class_positions(classes, values[counted])
        is_binary = loss != "ordinal" and len(classes) == 2
        return cls(2 * y - 1 if is_binary else y, name, loss, classes, False)

    def likelihood(self, y: Floats, task: Ints) -> Likelihood:
        """For the rows that are fitted in the end."""
        if self.classes is None:
            return _likelihood(
                choose_loss(y, task, self.has_exposure) if self.loss == "auto" else self.loss
            )
        if self.loss == "ordinal":
            return Ordinal((1.0,) * (len(self.classes) - 2))
        return Logistic() if len(self.classes) == 2 else Multinomial(len(self.classes))

    def _check(self, likelihood: Likelihood, counted: Bools) -> None:
        if self.has_exposure and likelihood.link != "log":
            raise ValueError(
                f"exposure needs a loss with a log link, and loss={self.loss!r} has none; use "
                "'poisson', 'negative_binomial', 'gamma' or 'lognormal'."
            )
        bad = np.flatnonzero(counted & ~likelihood.admits(self.y))
        if len(bad):
            needs = f"loss={self.loss!r} needs it to be {likelihood.requirement}"
            if self.loss == "auto":
                needs = "with an exposure it must be a count, or else above 0 in every row"
            raise ValueError(
                f"In {self.name}, row {bad[0]} has {self.y[bad[0]]:g}, but {needs}. Correct or "
                f"drop the {len(bad):,} row(s) like it, or choose another loss."
            )


def _likelihood(name: str) -> Likelihood:
    likelihood = LOSSES[name]
    assert isinstance(likelihood, Likelihood)
    return likelihood


def _in_declared_order(given: UserTable, classes: Array) -> Array:
    """That of an ordered categorical, if y is one."""
    series = nw.from_native(given, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(series, nw.Series) and nw.is_ordered_categorical(series):
        declared = series.cat.get_categories().to_list()
    elif getattr(given, "ordered", False) is True:  # a bare pandas.Categorical
        declared = list(given.categories)
    else:
        return classes
    return classes[np.argsort([declared.index(label) for label in classes.tolist()])]
