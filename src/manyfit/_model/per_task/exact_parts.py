"""What each task's own rows add to a kernel model, beyond the span of the landmarks."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._model.kernel_map import LandmarkMap
from manyfit._model.matrices import Matrix, row_chunks, sparse
from manyfit._model.per_task.spread import Spread
from manyfit._model.records import storable
from manyfit._typing import Floats, Ints


@storable("exact_part")
@dataclass(frozen=True)
class ExactPart:
    """k(x, rows) @ duals - features(x) @ spanned. The task's weights hold what is taken away."""

    rows: Matrix  # encoded
    duals: Floats  # (n_rows, n_groups)
    spanned: Floats  # (n_features, n_groups)


@storable("exact_parts")
@dataclass(frozen=True)
class ExactParts:
    """A task departs from the shared model by a Gaussian process. Variances are over the noise's.

    Its covariance is that of `spread` on the landmarks' features, plus `variance` times the kernel.
    """

    parts: list[ExactPart]
    spread: Spread
    variance: float

    def scores(
        self, kernel_map: LandmarkMap, encoded: Matrix, features: Floats, task: Ints | None
    ) -> Floats:
        """Shaped as `LinearModel.scores`, to which they are added."""
        if task is None:
            each = (np.full(len(features), t) for t in range(len(self.parts)))
            return np.stack([self.scores(kernel_map, encoded, features, t) for t in each], axis=1)
        out = np.zeros((len(task), self.parts[0].duals.shape[1]))
        order = np.argsort(task, kind="stable")
        tasks, starts = np.unique(task[order], return_index=True)
        for number, own in zip(tasks, np.split(order, starts[1:]), strict=False):
            if number >= 0 and len((part := self.parts[number]).duals):
                for rows in (own[chunk] for chunk in row_chunks(len(own), len(part.duals) // 4)):
                    values = kernel_map.gram(encoded[rows], part.rows)
                    out[rows] = values @ part.duals - features[rows] @ part.spanned
        return out

    def coordinates(self, kernel_map: LandmarkMap, tasks: Ints) -> Floats:
        """A row for each task, with the inner products of their first groups' parts."""
        parts = [self.parts[task] for task in tasks[tasks >= 0]]
        products = np.zeros((len(parts), len(parts)))
        rows = sparse().vstack([sparse().csr_array(part.rows) for part in parts], format="csr")
        duals = np.concatenate([part.duals[:, 0] for part in parts])
        owner = np.repeat(np.arange(len(parts)), [len(part.duals) for part in parts])
        for chunk in row_chunks(len(duals), len(duals) // 16):
            values = duals[chunk, None] * kernel_map.gram(rows[chunk], rows) * duals
            np.add.at(products, owner[chunk], [np.bincount(owner, v, len(parts)) for v in values])
        spanned = np.array([part.spanned[:, 0] for part in parts])
        values, vectors = np.linalg.eigh(products - spanned @ spanned.T)
        out = np.zeros((len(tasks), len(parts)))
        out[tasks >= 0] = vectors * np.sqrt(values.clip(min=0))
        return out

    def merged(self, new: "ExactParts", source: Ints) -> "ExactParts":
        """`source` numbers the old tasks, then the new."""
        parts = self.parts + new.parts
        return replace(self, parts=[parts[number] for number in source])
