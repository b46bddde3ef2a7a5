"""The rows that a certificate rests on, and a model's losses on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._checks import Message, Option, invalid, preview
from manyfit._predictors import Predictor
from manyfit._predictors.row_sample import column_places, input_hashes, labelled_hashes
from manyfit._table.cells import is_empty
from manyfit._table.levels import Levels
from manyfit._table.table import Table, as_table
from manyfit._table.targets import class_positions, numeric_target, read_target
from manyfit._table.task_index import TaskIndex, read_ids
from manyfit._typing import Array, Floats, Ints, UserTable

Range = tuple[float, float]


@dataclass(frozen=True)
class Sample:
    """The measured cells of y: one a row, unless y is wide. Tasks are numbered among themselves."""

    table: Table
    places: list[int]  # of the model's columns
    target: Array  # as it was given
    source: Ints  # each cell's row
    task: Ints
    y: Array  # a class is its position among the model's, or beyond them if it is new
    known: Ints | None  # each task's number in the model, or -1; None for completion
    notes: tuple[str, ...]

    @property
    def shares_rows(self) -> bool:
        return bool(np.bincount(self.source).max() > 1)

    @cached_property
    def weight(self) -> Floats:
        return task_weights(self.task)

    @cached_property
    def hashes(self) -> Array:
        return labelled_hashes(self.table, self.places, self.target)


def task_weights(task: Ints) -> Floats:
    """1 / (T n_t) for each row, with which all tasks that have rows count alike."""
    sizes = np.bincount(task)
    return 1 / (np.count_nonzero(sizes) * sizes[task])


def task_columns(predictor: Predictor) -> list[int]:
    """None for completion, whose every column holds ids and whose error is a mean over cells."""
    roles = [column.role for column in predictor.columns]
    if len(predictor.tasks.levels) < roles.count("task"):
        return []
    return [j for j, role in enumerate(roles) if role == "task"]


def find_tasks(table: Table, places: Sequence[int]) -> tuple[TaskIndex, Ints]:
    return TaskIndex.find(read_ids(table, places) or [np.zeros(table.n_rows, int)])


def column_tasks(labels: Sequence[object] | Array) -> TaskIndex:
    """The columns of a wide y as tasks, in their order."""
    return TaskIndex([Levels(np.array(labels), is_sorted=False)], np.arange(len(labels))[:, None])


def read_sample(predictor: Predictor, X: UserTable, y: UserTable, unseen: str) -> Sample:
    if "for_target" in predictor.methods and task_columns(predictor):
        raise ValueError(
            "There is no bound over several targets and a task column at once; certify each "
            "target, by model.for_target(name) and its column of y."
        )
    table = as_table(X)
    places, columns = column_places(predictor, table), task_columns(predictor)
    target, names = read_target(y, table.n_rows, predictor.is_wide)
    tasks = column_tasks(predictor.targets) if predictor.is_wide else predictor.tasks
    if predictor.is_wide:
        source, column = np.nonzero(~is_empty(target.reshape(table.n_rows, -1)))
        if not len(source):
            raise ValueError("Every cell of y is empty (NaN); there is nothing to certify.")
        used, task = np.unique(column, return_inverse=True)
        labels, values = _wide_labels(tasks, target, names)[used], target[source, column]
        known = tasks.lookup([labels])
    else:
        index, task = find_tasks(table, [places[j] for j in columns])
        source, labels, values = np.arange(table.n_rows), index.labels, target
        known = tasks.lookup(index.columns()) if columns else np.zeros(1, int)
    values, notes = _read_values(predictor.classes, values)
    notes += in_time([column.name for column in predictor.columns if column.role == "time"])
    if not (columns or predictor.is_wide) and len(tasks) > 1:
        return Sample(table, places, target, source, task, values, None, tuple(notes))
    if (known < 0).any():
        new = preview(labels[known < 0])
        if predictor.is_wide or unseen == "error":
            raise ValueError(f"The model has not seen the task(s) {new}; drop them or call adapt.")
        notes.append(f"Tasks that fit did not see are included, with the shared model: {new}.")
    notes += restriction(len(known), np.delete(tasks.labels, known[known >= 0]))
    if columns:
        notes += common_design(table, np.delete(places, columns).tolist(), task)
    return Sample(table, places, target, source, task, values, known, tuple(notes))


def _wide_labels(tasks: TaskIndex, target: Array, names: list[str] | None) -> Array:
    if target.ndim != 2 or (names is None and target.shape[1] != len(tasks)):
        raise ValueError(
            f"y has the shape {target.shape}, but the model has {len(tasks)} tasks, one "
            "a column. Give a frame whose columns name the tasks, or an array with NaN in the "
            "columns to leave out."
        )
    return tasks.labels if names is None else np.array(names)


def _read_values(classes: Array | None, values: Array) -> tuple[Array, list[str]]:
    """A rare class may turn up only in held-out rows. No known label at all is a mistake."""
    if classes is None:
        return numeric_target(values), []
    labels, known = dict.fromkeys(values.tolist()), classes.tolist()
    new = [label for label in labels if label not in known]
    if len(new) in (0, len(labels)) or classes.dtype.kind in "Mm":
        return class_positions(classes, values), []
    note = f"Rows of classes that fit did not see count as errors: {preview(new)}."
    return class_positions(np.array(known + new, object), values), [note]


def restriction(n_tasks: int, absent: Array) -> list[str]:
    note = (
        f"The claim is restricted to the {n_tasks:,} task(s) with scored rows. It says nothing of "
        f"the model's {len(absent):,} task(s) with no rows: {preview(absent)}."
    )
    return [note] if len(absent) else []


def in_time(names: Sequence[object]) -> list[str]:
    return [
        f"The rows are ordered by {name!r}, so they are not exchangeable. The claim holds only for "
        "rows drawn at random from the same period as these. It says nothing of a forecast."
        for name in names
    ]


def common_design(table: Table, features: Sequence[int], task: Ints) -> list[str]:
    counts = np.bincount(task)
    if len(counts) < 2 or np.ptp(counts) or not features:
        return []
    hashes = input_hashes(table, features)
    by_task = hashes[np.lexsort((hashes, task))].reshape(len(counts), -1)
    note = (
        "Every task has the same inputs, so the claim is restricted to new outcomes at those "
        "inputs. It fails if the tasks' outcomes at one input depend on each other."
    )
    return [note] if (by_task == by_task[0]).all() and np.ptp(hashes) else []


def read_range(y_range: Sequence[float] | None, y: Floats | None) -> Range | None:
    """`y` is None for classes."""
    if y is None:
        if y_range is not None:
            raise invalid("y_range", y_range, "it is for regression, so leave it out for classes")
        return None
    if y_range is None:
        raise ValueError(
            Message(
                "There is no bound for a regression without ", Option("y_range"), ", since one "
                "extreme target can make the error as large as it likes. Give the lowest and the "
                "highest possible target, as known in advance and not read off the data.",
            )
        )  # fmt: skip
    try:
        low, high = map(float, y_range)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise invalid("y_range", y_range, "give two finite numbers, low < high")
    if y.min() < low or y.max() > high:
        raise ValueError(
            Message(
                f"y runs from {y.min():g} to {y.max():g}, outside ", Option("y_range", y_range),
                ", so there is no bound. Give a range that holds every possible target.",
            )
        )  # fmt: skip
    return low, high


def unit_losses(predicted: Array, truth: Array, limits: Range | None) -> Floats:
    """Each cell's loss from 0 to 1. Without limits, both arrays hold classes."""
    if not np.all(predicted == predicted):
        raise ValueError("The model predicts NaN for some of these rows; look for extreme values.")
    if limits is None:
        return (predicted != truth).astype(float)
    return np.minimum(((predicted.clip(*limits) - truth) / (limits[1] - limits[0])) ** 2, 1.0)


def constant_loss(truth: Array, weight: Floats, limits: Range | None) -> float:
    """The mean of `unit_losses` for the best constant prediction."""
    if limits is None:
        return max(1 - float(np.bincount(Levels.find(truth)[1], weight).max()), 0.0)
    return float(weight @ unit_losses(np.full(len(truth), weight @ truth), truth, limits))
