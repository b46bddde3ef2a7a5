"""Choosing the two ridges by how the shared model does on tasks that it has not seen."""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from manyfit._methods.subcategories.alternation import best_start
from manyfit._methods.subcategories.dual import score_rows
from manyfit._methods.subcategories.examples import Examples
from manyfit._methods.subcategories.starts import clusterings
from manyfit._methods.subcategories.training import (
    Settings,
    Strengths,
    make_problem,
    positive_labels,
)
from manyfit._methods.tuning.path import follow
from manyfit._progress import Report
from manyfit._threads import parallel_map
from manyfit._typing import Bools, Floats, Ints

COSTS = 4.0 ** np.arange(9) / 8  # an SVM's C for rows of length 1, strongest ridge first
FALLBACK_COST = 8.0  # where nothing can be held out
FREEDOMS = (1 / 3, 1 / 30, 3.0)  # the offsets' prior variance over that of the shared weights
TOL, MAX_SWEEPS = 3e-2, 200
LEAST_GAIN, CLEAR_LOSS = 1e-3, 2e-2
HINGE_SHARE = 0.05  # settles ties between settings that rank and classify alike


class _Trial(NamedTuple):
    cost: float
    freedom: float
    loss: float


def choose(
    examples: Examples, n_classes: int, settings: Settings, alpha: float | None,
    task_alpha: float | None, n_folds: int, report: Report,
) -> tuple[Strengths, dict[str, Floats]]:  # fmt: skip
    """The strengths, with those that are None chosen, and a table of the settings tried."""
    mean_square = np.average(examples.squares, weights=examples.count)
    unit = mean_square / examples.count.sum()
    unit *= 1 + settings.compound_weight if settings.has_offsets else 1

    def setting(cost: float, freedom: float) -> Strengths:
        shared = float(unit / cost if alpha is None else alpha)
        if not settings.has_offsets:
            return Strengths(shared, None)
        return Strengths(shared, float(task_alpha or examples.n_tasks * shared / freedom))

    tune_offsets = settings.has_offsets and task_alpha is None
    folds = _folds(examples, n_folds, settings)
    search = _Search(examples, n_classes, settings, folds if alpha is None or tune_offsets else [])

    def attempt(last: _Trial | None, point: tuple[float, float]) -> _Trial:
        report("Choosing the ridges", len(search.losses) / (len(COSTS) + len(FREEDOMS)))
        return _Trial(*point, search.loss(setting(*point)) if search.folds else 0.0)

    def gains(trial: _Trial, best: _Trial) -> bool:
        return trial.loss < best.loss - LEAST_GAIN

    def gives_up(misses: list[_Trial], best: _Trial) -> bool:
        return len(misses) == 2 or misses[-1].loss > best.loss + CLEAR_LOSS

    first, *rest = product(COSTS if alpha is None and folds else [FALLBACK_COST], FREEDOMS[:1])
    found = follow(attempt(None, first), rest, attempt, gains, gives_up)
    rest = [(found.cost, freedom) for freedom in FREEDOMS[1:] if tune_offsets]
    best = setting(*follow(found, rest, attempt, gains, lambda *_: False)[:2])
    return best, search.table(best)


def _folds(examples: Examples, n_folds: int, settings: Settings) -> list[Bools]:
    """Masks of held-out rows: whole tasks if any such fold can be used, else rows.

    A fold needs two classes to test, and two with more rows than subcategories to train on.
    """
    rng = np.random.default_rng(settings.seed)
    # Rows are sorted by their contents, so a task's first row orders tasks whatever their names.
    first = np.unique(examples.task, return_index=True)[1]
    by_task = rng.permutation(examples.n_tasks)[first.argsort().argsort()][examples.task]
    shuffled = rng.permutation(len(examples.label))
    by_row = np.lexsort((shuffled, examples.label)).argsort()
    for number in (by_task, by_row):
        masks = [number % n_folds == fold for fold in range(n_folds)]
        usable = [
            held
            for held in masks
            if len(np.unique(examples.label[held])) > 1
            and np.sum(np.bincount(examples.label[~held]) > settings.n_subcategories) > 1
        ]
        if usable:
            return usable
    return []


@dataclass
class _Search:
    examples: Examples
    n_classes: int
    settings: Settings
    folds: list[Bools]
    losses: dict[Strengths, Floats] = field(default_factory=dict)  # one a fold
    starts: dict[tuple[int, int], list[Ints]] = field(default_factory=dict)

    def loss(self, strengths: Strengths) -> float:
        labels = positive_labels(self.n_classes)
        jobs = product(range(len(self.folds)), labels)
        scores = iter(parallel_map(lambda job: self._scores(*job, strengths), jobs))
        self.losses[strengths] = np.array(
            [self._judge(held, [next(scores) for _ in labels]) for held in self.folds]
        )
        return float(self.losses[strengths].mean())

    def table(self, best: Strengths) -> dict[str, Floats]:
        root = np.sqrt(max(len(self.folds) - 1, 1))
        return {
            "alpha": np.array([strengths.alpha for strengths in self.losses]),
            "task_alpha": np.array([strengths.task_alpha for strengths in self.losses], float),
            "mean_test_loss": np.array([losses.mean() for losses in self.losses.values()]),
            "sem_test_loss": np.array([losses.std() / root for losses in self.losses.values()]),
            "weight": np.array([strengths == best for strengths in self.losses], float),
        }

    def _scores(self, fold: int, label: int, strengths: Strengths) -> Floats | None:
        """The shared model's scores for the held-out rows; None if the class is not in the rest."""
        examples, held, size = self.examples, self.folds[fold], self.settings.n_subcategories
        positives = np.flatnonzero((examples.label == label) & ~held)
        if not len(positives):
            return None
        if (fold, label) not in self.starts:
            n_starts = min(self.settings.n_init, 2 if self.settings.has_offsets else 1)
            starts = clusterings(examples, positives, size, n_starts, self.settings.seed)
            self.starts[fold, label] = list(starts)
        problem = make_problem(examples, examples.count * ~held, label, self.settings, strengths)
        fit, winner = best_start(problem, self.starts[fold, label], size, TOL, MAX_SWEEPS)
        self.starts[fold, label] = [winner]  # trying all at every setting costs twice as much
        scores = np.zeros(fit.point.dual.shape)
        score_rows(examples.arrays, np.flatnonzero(held), fit.point.weights[:1], fit.used, scores)
        return scores[held, 0].max(axis=1)

    def _judge(self, held: Bools, scores: list[Floats | None]) -> float:
        """The error rate, plus one minus the average precision, plus a little of the hinge loss."""
        truth, count = self.examples.label[held], self.examples.count[held]
        ranking = []
        for label, score in zip(positive_labels(self.n_classes), scores, strict=True):
            if score is not None and (truth == label).any():
                hinge = np.maximum(1 - np.where(truth == label, score, -score), 0.0)
                precision = average_precision_score(truth == label, score, sample_weight=count)
                ranking.append(1 - precision + HINGE_SHARE * np.average(hinge, weights=count))
        columns = [np.full(len(truth), -np.inf) if score is None else score for score in scores]
        predicted = columns[0] > 0 if self.n_classes == 2 else np.argmax(columns, axis=0)
        return float(np.average(predicted != truth, weights=count) + np.mean(ranking or [1.0]))
