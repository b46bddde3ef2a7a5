"""Splits that keep every task on both sides: at random, or at a point in time."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import _safe_indexing, check_consistent_length

from manyfit._checks import Message, Option, check_count, check_flag, check_share, draw_seed
from manyfit._methods.tuning.folds import forward_blocks
from manyfit._model.records import storable
from manyfit._table.table import as_table
from manyfit._table.task_index import TaskIndex, read_ids
from manyfit._table.times import TimeForm
from manyfit._typing import Array, RandomState, UserTable


@storable("task_k_fold")
class TaskKFold(BaseCrossValidator):
    """K folds, each with an equal part of every task.

    Plain ``KFold`` on rows sorted by task holds out whole tasks, which measures something else.
    Every row is tested once. A task with fewer rows than folds is missing from some test sets, and
    a task with one row is unseen in the fold that tests it.

    Parameters
    ----------
    task : str, int or list of them
        The task column of X.
    n_splits : int, default=5
    shuffle : bool, default=True
        If false, each task's rows are dealt out in their order.
    random_state : int, RandomState or None, default=0
    """

    def __init__(
        self, task: Any, n_splits: int = 5, *, shuffle: bool = True, random_state: RandomState = 0
    ) -> None:
        check_count("n_splits", n_splits, least=2)
        check_flag("shuffle", shuffle)
        self.task = task
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(vars(self))

    def get_n_splits(
        self, X: UserTable = None, y: UserTable = None, groups: UserTable = None
    ) -> int:
        """The number of folds."""
        return self.n_splits

    def split(
        self, X: UserTable, y: UserTable = None, groups: UserTable = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of the training rows and the test rows of each fold."""
        task = _task_numbers(X, self.task)
        if len(task) < self.n_splits:
            folds = Option("n_splits", self.n_splits)
            raise ValueError(Message(folds, f" is more than X's {len(task)} rows; lower it."))
        rng = np.random.default_rng(draw_seed(self.random_state)) if self.shuffle else None
        fold = np.empty(len(task), int)
        fold[_by_task(task, rng)] = np.arange(len(task)) % self.n_splits
        for number in range(self.n_splits):
            yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)


@storable("forward_split")
class ForwardSplit(BaseCrossValidator):
    """Folds that train on the past and test on what follows.

    The last half of the distinct times is cut into `n_splits` blocks, of one time at least. Each
    fold tests one block and trains on all earlier rows, so rows of one time stay together.

    Parameters
    ----------
    time : str or int
        The column of X, of numbers or dates, that orders the rows.
    n_splits : int, default=3

    Examples
    --------
    >>> from manyfit.model_selection import ForwardSplit
    >>> X = {"year": [2001, 2002, 2003, 2004]}
    >>> [(train.tolist(), test.tolist()) for train, test in ForwardSplit("year", 2).split(X)]
    [([0, 1], [2]), ([0, 1, 2], [3])]
    """

    def __init__(self, time: str | int, n_splits: int = 3) -> None:
        check_count("n_splits", n_splits)
        self.time = time
        self.n_splits = n_splits

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The constructor's arguments."""
        return dict(vars(self))

    def get_n_splits(
        self, X: UserTable = None, y: UserTable = None, groups: UserTable = None
    ) -> int:
        """The number of folds."""
        return self.n_splits

    def split(
        self, X: UserTable, y: UserTable = None, groups: UserTable = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of the training rows and the test rows of each fold."""
        table = as_table(X)
        form = TimeForm.learn(table, table.locate_all(self.time, "time"))
        time = form.read(table, range(table.n_columns))
        if (count := len(np.unique(time))) <= self.n_splits:
            raise ValueError(
                Message(
                    Option("n_splits", self.n_splits), f" needs at least {self.n_splits + 1} "
                    "distinct times, but ", Option("time", self.time), f" has {count}; lower ",
                    Option("n_splits"), ".",
                )
            )  # fmt: skip
        block = forward_blocks(time, self.n_splits)
        for number in range(self.n_splits):
            yield np.flatnonzero(block < number), np.flatnonzero(block == number)


def split_within_tasks(
    X: UserTable,
    *others: Any,
    task: Any,
    test_size: float | int | None = None,
    train_size: float | int | None = None,
    random_state: RandomState = 0,
) -> list[Any]:
    """Split each task's rows at random, leaving every task at least one to train on.

    Parameters
    ----------
    X, *others
        The table with the task column, then y and anything else with the same rows.
    task : str, int or list of them
        The task column of X.
    test_size, train_size : float or int, optional
        A share of each task's rows, or a number of rows a task. Give one; the default is a
        `test_size` of 0.25.
    random_state : int, RandomState or None, default=0

    Returns
    -------
    list
        ``X_train, X_test, y_train, y_test`` and so on, as from ``train_test_split``.
    """
    if test_size is not None and train_size is not None:
        raise ValueError("Give test_size or train_size, not both; the other side gets the rest.")
    check_consistent_length(X, *others)
    numbers = _task_numbers(X, task)
    sizes = np.bincount(numbers)
    if train_size is not None:
        n_train = _rows("train_size", train_size, sizes)
    else:
        n_train = sizes - _rows("test_size", 0.25 if test_size is None else test_size, sizes)
    order = _by_task(numbers, np.random.default_rng(draw_seed(random_state)))
    place = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    is_train = place < np.repeat(np.maximum(n_train, 1), sizes)
    sides = np.sort(order[is_train]), np.sort(order[~is_train])
    return [_safe_indexing(array, rows) for array in (X, *others) for rows in sides]


def _rows(name: str, size: Any, sizes: Array) -> Array:
    if isinstance(size, Integral):
        check_count(name, size)
        return np.full(len(sizes), size)
    check_share(name, size)
    return np.floor(size * sizes + 0.5).astype(int)


def _task_numbers(X: UserTable, task: Any) -> Array:
    table = as_table(X)
    ids = read_ids(table, table.locate_all(task))
    return TaskIndex.find(ids)[1] if ids else np.zeros(table.n_rows, int)


def _by_task(task: Array, rng: np.random.Generator | None) -> Array:
    order = np.arange(len(task)) if rng is None else rng.permutation(len(task))
    return order[np.argsort(task[order], kind="stable")]
