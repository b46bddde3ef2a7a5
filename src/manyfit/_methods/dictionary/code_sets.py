"""The sets in which a task's code may lie. Codes are arrays with one row a task."""

from dataclasses import dataclass

import numpy as np

from manyfit._checks import check_choice, check_count, check_number
from manyfit._typing import Array

CODE_SETS = ("sparse", "subspace", "clusters", "union")
DEFAULT_BLOCK_SIZE = 2


@dataclass(frozen=True)
class BlockBall:
    """The Euclidean norms of a code's consecutive blocks sum to at most `radius`.

    Blocks of one entry give the l1 ball, and a single block (`block_size` None) the l2 ball.
    """

    radius: float
    block_size: int | None

    def block_width(self, n_atoms: int) -> int:
        if self.block_size is not None and n_atoms % self.block_size:
            raise ValueError(
                f"A code of {n_atoms} entries cannot be cut into blocks of "
                f"block_size={self.block_size}; make its length a multiple of block_size."
            )
        return self.block_size or n_atoms

    def block_norms(self, codes: Array) -> Array:
        """(n_tasks, n_blocks)."""
        n_tasks, n_atoms = codes.shape
        width = self.block_width(n_atoms)
        return np.linalg.norm(codes.reshape(n_tasks, n_atoms // width, width), axis=2)

    def project(self, codes: Array) -> Array:
        """The nearest point of the set to each row."""
        norms = self.block_norms(codes)
        sums = np.cumsum(np.sort(norms, axis=1)[:, ::-1], axis=1)
        levels = (sums - self.radius) / np.arange(1, norms.shape[1] + 1)
        kept = np.maximum(norms - levels.max(axis=1, keepdims=True, initial=0.0), 0.0)
        # Far outside the ball the subtraction loses digits, which must not leave a code outside.
        kept *= self.radius / np.maximum(kept.sum(axis=1, keepdims=True), self.radius)
        shrink = kept / np.where(norms > 0, norms, 1.0)
        return codes * np.repeat(shrink, codes.shape[1] // norms.shape[1], axis=1)


@dataclass(frozen=True)
class Vertices:
    """One entry of a code is `radius` and the others are 0: each task picks one atom."""

    radius: float

    def project(self, codes: Array) -> Array:
        """The nearest point of the set to each row."""
        return self.radius * (codes.argmax(axis=1)[:, None] == np.arange(codes.shape[1]))


CodeSet = BlockBall | Vertices


def make_code_set(name: str, radius: float, block_size: int | None = None) -> CodeSet:
    """The set of that name. Only "union" reads `block_size`, for which None means 2."""
    check_choice("codes", name, CODE_SETS)
    check_number("radius", radius)
    check_count("block_size", block_size, optional=True)
    if name == "clusters":
        return Vertices(float(radius))
    sizes = {"sparse": 1, "subspace": None, "union": block_size or DEFAULT_BLOCK_SIZE}
    return BlockBall(float(radius), sizes[name])
