"""Terms that are sums of a kernel's values at stored rows: one for all tasks, and one for each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from manyfit._model.matrices import Matrix, is_sparse, row_chunks, sparse
from manyfit._model.records import storable
from manyfit._model.similarity import Similarity
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.learning import EVERYONE, Learner, News
from manyfit._typing import Floats, Ints

RUN_ROWS = 96  # small tasks are taken together, about this many rows at a time
REMEMBERED = 1000  # a task's latest rows, which decide how sure its curve is


@storable("shared_curve")
@dataclass(frozen=True)
class SharedCurve(Term):
    similarity: Similarity
    landmarks: Matrix
    duals: Floats  # (n_landmarks, n_outputs)

    def predict(self, inputs: Inputs) -> Floats:
        points, out = self.similarity.points(inputs), np.empty((len(inputs), self.duals.shape[1]))
        for rows in row_chunks(len(inputs), max(self.landmarks.shape[0], 256)):
            out[rows] = self.similarity.between(points[rows], self.landmarks) @ self.duals
        return out

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        points, mask = self.similarity.points(inputs), np.ones((1, len(self.duals)))
        for chunk in row_chunks(len(inputs), max(self.landmarks.shape)):
            rows = np.arange(len(inputs))[chunk]
            self.similarity.explain(points[chunk], self.landmarks, self.duals, mask, parts, rows)


@storable("task_curves")
@dataclass(frozen=True)
class TaskCurves(Term):
    """Each task's own Gaussian process, kept as its rows. A task with none has the prior."""

    similarity: Similarity
    amplitude: float  # the prior's covariance over the similarity
    landmarks: Matrix
    task: Ints  # of each landmark, sorted
    duals: Floats  # (n_landmarks, n_outputs)
    precision: Floats  # (n_landmarks,): of the reading that each gave

    def predict(self, inputs: Inputs) -> Floats:
        out = np.zeros((len(inputs), self.duals.shape[1]))
        for rows, points, run, mask in self._runs(inputs):
            alike = self.similarity.between(points, self.landmarks[run]) * mask
            out[rows] = alike @ self.duals[run]
        return out

    def variance(self, inputs: Inputs) -> Floats:
        """As if each landmark's reading were independent evidence, which is exact for one."""
        prior = self.amplitude * self.similarity.diagonal(self.similarity.points(inputs))
        reading = self.amplitude * self.similarity.diagonal(self.landmarks)
        reading, evidence = reading + 1 / (self.precision + 1e-100), np.zeros(len(inputs))
        for rows, points, run, mask in self._runs(inputs):
            alike = self.amplitude * self.similarity.between(points, self.landmarks[run]) * mask
            told = alike**2 / reading[run]
            evidence[rows] = (told / np.maximum(prior[rows, None] - told, 1e-100)).sum(axis=1)
        return (prior / (1 + evidence))[:, None]

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """What a task's curve has at the mean row goes to the task."""
        before = parts.baseline.copy()
        for rows, points, run, mask in self._runs(inputs):
            self.similarity.explain(points, self.landmarks[run], self.duals[run], mask, parts, rows)
        parts.levels[..., 0] += parts.baseline - before
        parts.baseline = before

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        return {(0,): self.predict(inputs)}

    def learner(self, news: News) -> Learner:
        task = news.free_levels(0)
        return _CurvesLearner(self, news, task) if (task >= 0).any() else Learner(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        new = np.full(max(self.task.max(initial=0), sources[0].max(initial=0)) + 2, -1)
        new[sources[0]] = np.arange(len(sources[0]))  # the sources of -1 land in the spare place
        task = new[self.task]
        return replace(self, task=task).take(np.argsort(task, kind="stable")[(task < 0).sum() :])

    def take(self, places: Ints) -> Self:
        return replace(
            self, landmarks=self.landmarks[places], task=self.task[places],
            duals=self.duals[places], precision=self.precision[places],
        )  # fmt: skip

    def covariance(self, places: Ints | slice) -> Floats:
        """The prior's, of some landmarks."""
        points, task = self.landmarks[places], self.task[places]
        return self.amplitude * self.similarity.between(points, points) * (task[:, None] == task)

    def _codes(self, inputs: Inputs) -> Ints:
        return inputs.levels[:, 0]

    def _runs(self, inputs: Inputs) -> Iterator[tuple[Ints, Matrix, slice, Floats]]:
        """Rows, their points, a run of landmarks, and which of those have each row's task."""
        points, codes = self.similarity.points(inputs), self._codes(inputs)
        order = np.argsort(codes)
        task = codes[order]
        for run in runs(self.task):
            first, last = np.searchsorted(task, [self.task[run.start], self.task[run.stop - 1] + 1])
            for chunk in row_chunks(last - first, run.stop - run.start):
                rows = order[first:last][chunk]
                yield rows, points[rows], run, 1.0 * (codes[rows, None] == self.task[run])


@storable("open_curve")
@dataclass(frozen=True)
class OpenCurve(TaskCurves):
    """A shared curve that rests on so few rows that it is still open to later ones."""

    variance, by_source, renumbered = Term.variance, Term.by_source, Term.renumbered

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        SharedCurve(self.similarity, self.landmarks, self.duals).explain(inputs, parts)

    def learner(self, news: News) -> Learner:
        if not news.free[EVERYONE].all():
            return Learner(self, news)
        return _CurvesLearner(self, news, self._codes(news.inputs))

    def _codes(self, inputs: Inputs) -> Ints:
        return np.zeros(len(inputs), int)


def runs(task: Ints) -> list[slice]:
    """Sorted rows, cut between tasks. A task of more than `RUN_ROWS` has a run to itself."""
    starts = np.flatnonzero(np.diff(task, prepend=-2))
    is_large = np.diff(starts, append=len(task)) > RUN_ROWS
    cuts = starts[is_large | (np.diff(starts // RUN_ROWS, prepend=-1) > 0)]
    return [slice(*ends) for ends in pairwise([*cuts.tolist(), len(task)])]


def stacked(blocks: list[Matrix]) -> Matrix:
    return sparse().vstack(blocks, format="csr") if is_sparse(blocks[0]) else np.vstack(blocks)


class _CurvesLearner(Learner):
    """The new rows become landmarks. The old ones hold the curve as firmly as before."""

    tolerance = 1e-2

    def __init__(self, term: TaskCurves, news: News, task: Ints) -> None:
        super().__init__(term, news)
        self.old_links, rows = self.links, np.flatnonzero(task >= 0)
        task = np.append(term.task, task[rows])
        order = np.argsort(task, kind="stable")
        self.rows = np.append(np.full(len(term.task), -1), rows)[order]  # -1 for an old landmark
        self.curves = replace(
            term, landmarks=stacked([term.landmarks, term.similarity.points(news.inputs)[rows]]),
            task=task, duals=np.pad(term.duals, [(0, len(rows)), (0, 0)]),
            precision=np.pad(term.precision, (0, len(rows))),
        ).take(order)  # fmt: skip
        age = np.searchsorted(task[order], task[order], "right") - np.arange(len(task))
        is_kept = (age <= REMEMBERED) & np.isin(task[order], task[len(term.task) :])
        places = np.flatnonzero(is_kept)
        self.runs = [places[run] for run in runs(self.curves.task[places])]
        self.covariances = [self.curves.covariance(run) for run in self.runs]
        self.move, self.places = np.zeros(self.curves.duals.shape), places

    def read(self, value: Floats, precision: Floats) -> None:
        is_new, precision = self.rows >= 0, np.broadcast_to(precision, value.shape)
        self.curves.precision[is_new] = precision.mean(axis=1)[self.rows[is_new]]
        self.links = self.old_links.copy()
        for run, covariance in zip(self.runs, self.covariances, strict=True):
            rows, new = self.rows[run], is_new[run]
            root = (
                np.where(new[:, None], precision[rows], self.curves.precision[run, None]).T ** 0.5
            )
            system = root[:, :, None] * covariance * root[:, None] + np.eye(len(run))
            side = root * new * (value - self.old_links)[rows].T
            self.move[run] = (root * np.linalg.solve(system, side[..., None])[..., 0]).T
            self.links[rows[new]] += covariance[new] @ self.move[run]

    def result(self) -> TaskCurves:
        curves = replace(self.curves, duals=self.curves.duals + self.curves.amplitude * self.move)
        return curves.take(np.union1d(np.flatnonzero(self.rows < 0), self.places))
