"""A fitted network, on encoded features and numbered tasks. Nothing here needs JAX."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.dictionary.code_sets import BlockBall, CodeSet, make_code_set
from manyfit._methods.network.heads import HeadRows, fit_heads
from manyfit._methods.network.layers import Layers
from manyfit._methods.rows.build import Rows
from manyfit._model.likelihoods import Logistic, Squared
from manyfit._model.matrices import row_chunks
from manyfit._model.records import storable
from manyfit._typing import Array, UserTable

DEFAULT_RADIUS = 3.0


@storable("network_codes")
@dataclass(frozen=True)
class Codes:
    """The set in which the heads' codes lie."""

    name: str
    radius: float | None
    block_size: int | None

    def as_set(self) -> CodeSet | None:
        """None for "subspace" without a radius, where the ridge does the ball's work."""
        if self.name == "subspace" and self.radius is None:
            return None
        radius = DEFAULT_RADIUS if self.radius is None else self.radius
        return make_code_set(self.name, radius, self.block_size)

    def check(self, n_units: int) -> None:
        code_set = self.as_set()
        if self.block_size is not None and self.name != "union":
            raise ValueError(
                f"block_size={self.block_size!r} is for codes='union', not codes={self.name!r}; "
                "change one of them."
            )
        if isinstance(code_set, BlockBall):
            code_set.block_width(n_units)


@storable("network")
@dataclass(frozen=True)
class Network:
    """A head is a weight for each unit and then an intercept, for the standardised target."""

    layers: Layers
    shared: Array  # (n_groups, n_units + 1)
    heads: Array  # (n_tasks, n_groups, n_units + 1): what each task adds to `shared`
    fallback: Array  # (n_groups, n_units + 1): the head of an unseen task, the mean of fit's
    spread: Array  # (n_units + 1,): the standard deviations of the heads' prior
    noise: float  # the residuals' variance; 1 for classes
    codes: Codes
    y_center: float
    y_scale: float

    def scores(self, X: UserTable, task: Array | None) -> Array:
        """(n_rows, n_groups) for each row's task, or (n_rows, n_tasks, n_groups) for all."""
        units = self.layers.transform(X)
        if task is None:
            heads = self.shared + self.heads
            scores = np.tensordot(units, heads[..., :-1], (1, 2)) + heads[..., -1]
        else:
            scores = np.empty((len(task), len(self.shared)))
            for rows in row_chunks(len(task), self.shared.size):
                heads = self.shared + self.heads[task[rows]]
                heads[task[rows] < 0] = self.fallback
                scores[rows] = np.einsum("ik,igk->ig", units[rows], heads[..., :-1])
                scores[rows] += heads[..., -1]
        return self.y_center + self.y_scale * scores

    def best_heads(self, rows: Rows) -> Array:
        """The heads of the tasks of `rows`, each fitted on its own rows alone."""
        order = np.argsort(rows.task, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(rows.task, minlength=rows.n_tasks)))
        units = self.layers.transform(rows.X)[order if rows.source is None else rows.source[order]]
        targets = target_columns(rows, self.y_center, self.y_scale)[order]
        weight, loss = rows.count[order] / self.noise, Logistic() if rows.n_classes else Squared()
        groups = [
            HeadRows(units, units @ shared[:-1] + shared[-1], y.copy(), weight, starts, loss)
            for shared, y in zip(self.shared, targets.T, strict=True)
        ]
        return np.stack([fit_heads(own, self.spread, self.codes.as_set()) for own in groups], 1)

    def adapted(self, rows: Rows, source: Array) -> "Network":
        """With heads for the tasks of `rows`. `source` numbers the old tasks, then those."""
        return replace(self, heads=np.concatenate([self.heads, self.best_heads(rows)])[source])


def target_columns(rows: Rows, center: float, scale: float) -> Array:
    """(n_rows, n_groups): the standardised target, or +1 and -1 for each class against the rest."""
    if not rows.n_classes:
        return ((rows.y - center) / scale)[:, None]
    positives = np.arange(rows.n_classes) if rows.n_classes > 2 else np.ones(1)
    return np.where(rows.y[:, None] == positives, 1.0, -1.0)
