"""Effects fitted one grouping at a time, beside a shared part that something else supplies.

Boosting takes one sweep a round, so that trees and effects move together. An update sweeps until
nothing moves, with each level's old posterior as its prior. No covariance is ever inverted: the
effects are written as `center + prior @ dual`, so a variance of 0 is harmless.
"""

import numpy as np
from scipy import sparse

from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Floats, Ints

LONGEST_STEP = 1.0  # of any row's link, in units of the likelihood's scale


class Block:
    """One grouping's effects. `prior` has the shape (n_levels or 1, n_outputs, q, q)."""

    def __init__(self, codes: Ints, n_levels: int, columns: Floats, prior: Floats) -> None:
        rows, q = slice(None) if codes.min() >= 0 else codes >= 0, columns.shape[1]
        index = np.promote_types(np.int32, np.min_scalar_type(-max(len(codes), n_levels) * q - 1))
        places = (codes[rows, None].astype(index) * q + np.arange(q, dtype=index)).ravel()
        starts = np.append(0, np.cumsum((codes >= 0) * q)).astype(index)
        self.matrix = sparse.csr_array(
            (columns[rows].ravel(), places, starts), (len(codes), n_levels * q)
        )
        self.transpose = self.matrix.T
        self.codes, self.columns, self.prior = codes, columns, prior
        self.dual = np.zeros((n_levels, prior.shape[1], q))
        self.gain = np.zeros(0)

    @property
    def effects(self) -> Floats:
        """How far each level lies from the center of its prior."""
        return _times(self.prior, self.dual)

    @property
    def covariance(self) -> Floats:
        return self.prior @ self.gain

    def linearize(self, information: Floats) -> None:
        """Fix the curvature for the steps that follow."""
        q = self.columns.shape[1]
        grams = [self.transpose @ (self.columns * column[:, None]) for column in information.T]
        gram = np.stack([own.reshape(-1, q, q) for own in grams], axis=1)
        system = np.eye(q) + gram @ self.prior
        self.gain = 1 / system if q == 1 else np.linalg.inv(system)

    def variances(self) -> Floats:
        """Each row's posterior variance: (n, n_outputs)."""
        q = self.columns.shape[1]
        halves = [self.matrix @ own.reshape(-1, q) for own in self.covariance.swapaxes(0, 1)]
        return np.einsum("knq,nq->nk", np.array(halves), self.columns).clip(min=0)

    def step(self, gradient: Floats, longest: float) -> Floats:
        """Take a Newton step, and return the change in the rows' links."""
        n_levels, n_outputs, q = self.dual.shape
        sums = (self.transpose @ gradient).reshape(n_levels, q, n_outputs).swapaxes(1, 2)
        move = -_times(self.gain, sums + self.dual)
        if n_outputs > 1:  # each output's step assumes that the others stay
            move /= 2
        change = self._links(move)
        if np.abs(change).max() > longest:
            largest = np.full(n_levels + 1, longest)
            np.maximum.at(largest, self.codes, np.abs(change).max(axis=1))
            move *= longest / largest[:-1, None, None]
            change = self._links(move)
        self.dual += move
        return change

    def _links(self, dual: Floats) -> Floats:
        return self.matrix @ _times(self.prior, dual).swapaxes(1, 2).reshape(-1, dual.shape[1])


class Backfit:
    def __init__(
        self, likelihood: Likelihood, y: Floats, weight: Floats, blocks: list[Block]
    ) -> None:
        self.likelihood, self.blocks = likelihood, blocks
        self.y, self.weight = y[:, None], weight[:, None]
        self.links = np.zeros((len(y), likelihood.n_outputs))  # the effects' part
        self.scale = float(np.median(likelihood.link_scale))  # rows may have their own
        self.longest = np.inf if likelihood.is_quadratic else LONGEST_STEP * self.scale

    def gradient(self, rest: Floats) -> Floats:
        return self.weight * self.likelihood.gradient(self.y, rest + self.links)

    def information(self, rest: Floats) -> Floats:
        return self.weight * self.likelihood.information(self.y, rest + self.links)

    def linearize(self, rest: Floats) -> None:
        information = self.information(rest)
        for block in self.blocks:
            block.linearize(information)

    def sweep(self, rest: Floats) -> float:
        """One step for each grouping, given the rest of the link. Returns the largest change."""
        before = self.links
        for block in self.blocks:
            self.links = self.links + block.step(self.gradient(rest), self.longest)
        return float(np.abs(self.links - before).max())

    def converge(self, rest: Floats, tol: float = 1e-3, max_iter: int = 1000) -> Status:
        for count in range(max_iter):
            if count == 0 or not self.likelihood.is_quadratic:
                self.linearize(rest)
            if self.sweep(rest) <= tol * self.scale:
                return Status("the search for the effects", True, count + 1)
        return Status("the search for the effects", False, max_iter)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    if vectors.shape[-1] == 1:
        return matrices[..., 0] * vectors
    return np.einsum("...qr,...r->...q", matrices, vectors)
