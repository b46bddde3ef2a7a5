"""One fit of a tensor's observed cells, with every value chosen."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyfit._methods.matrix.offsets import Offsets
from manyfit._methods.rows.problem import Control
from manyfit._methods.tensor.consensus import agree
from manyfit._methods.tensor.cp import Cp
from manyfit._methods.tensor.factored import Descent, descend
from manyfit._methods.tensor.overlapped import Overlapped
from manyfit._methods.tensor.terms import Cells, ConvexCells
from manyfit._methods.tensor.tucker import Tucker
from manyfit._model.records import storable
from manyfit._typing import Array

FORMS: dict[str, type[Tucker] | type[Cp]] = {"tucker": Tucker, "cp": Cp}


@storable("tensor_setting")
@dataclass(frozen=True)
class Setting:
    method: str
    alpha: float
    ranks: tuple[int, ...] | None = None  # one a mode, for the methods in FORMS
    radius: float | None = None


@storable("tensor_model")
@dataclass(frozen=True)
class TensorModel:
    setting: Setting
    tensor: Any  # an array, or one of the FORMS
    offsets: Offsets
    ranks: tuple[int, ...]  # those that the penalty left

    def predict(self, cells: Array) -> Array:
        is_whole = isinstance(self.tensor, np.ndarray)
        own = self.tensor[tuple(cells.T)] if is_whole else self.tensor.at(cells)
        return own + self.offsets.predict(cells)


@dataclass(frozen=True)
class TensorFit:
    model: TensorModel
    gap: float  # NaN for a method that is not convex
    n_iter: int
    converged: bool
    state: Any  # lets the same method start from here


def fit_tensor(
    cells: Cells, setting: Setting, control: Control, start: TensorFit | None = None
) -> TensorFit:
    state = None if start is None else start.state
    if setting.ranks is None:
        best = agree(ConvexCells(cells), Overlapped(setting.alpha, setting.radius), control, state)
        model = TensorModel(setting, best.tensor, cells.offsets(best.others), tuple(best.ranks))
        return TensorFit(model, best.gap, best.n_iter, best.gap <= control.tol, best.tie)
    state = state or Descent(FORMS[setting.method].zero(cells.shape), cells.first_offsets)
    found = descend(cells, setting.ranks, setting.alpha, control, state)
    ranks = (0,) * len(cells.shape) if found.tensor.is_zero else found.tensor.ranks
    model = TensorModel(setting, found.tensor, cells.offsets(found.others), ranks)
    return TensorFit(model, np.nan, found.n_iter, found.converged, found)
