"""The `cv` argument: from a splitter to pairs of rows, and into a model file."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from sklearn import model_selection
from sklearn.utils.metadata_routing import get_routing_for_object

from manyfit._checks import check_count
from manyfit._model.records import storable
from manyfit._table.frames import make_frame
from manyfit._table.table import as_table, is_records
from manyfit._typing import Ints, Splitter, UserTable

# Each of these keeps its arguments as attributes, so a file can hold it as it holds our own.
for _name in (
    "GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut", "LeavePOut",
    "LeavePGroupsOut", "PredefinedSplit", "ShuffleSplit", "StratifiedGroupKFold", "StratifiedKFold",
    "StratifiedShuffleSplit", "TimeSeriesSplit",
):  # fmt: skip
    storable(f"splitter_{_name}")(getattr(model_selection, _name))


@storable("splitter_note")
@dataclass(frozen=True)
class SplitterNote:
    """What a model file keeps of a splitter that it cannot rebuild. Only a new fit misses it."""

    description: str

    def split(self, X: UserTable, y: UserTable = None, groups: UserTable = None) -> None:
        raise ValueError(
            f"This model was fitted with cv={self.description}, which its file could not keep; "
            "give cv again with set_params before fitting anew."
        )


def storable_splitter(argument: object) -> object:
    """A note in place of a splitter or of a spent generator of folds; anything else as it is."""
    if hasattr(argument, "split"):
        has_own_repr = type(argument).__repr__ is not object.__repr__
        return SplitterNote(repr(argument) if has_own_repr else type(argument).__name__)
    return SplitterNote("a generator") if hasattr(argument, "__next__") else argument


def check_cv(cv: object) -> None:
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        check_count("cv", cv, least=2)


def holds_out_tasks(cv: Splitter) -> bool:
    return hasattr(cv, "split") and bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def split_rows(
    cv: Splitter, X: UserTable, y: UserTable, task: Ints | None
) -> list[tuple[Ints, Ints]]:
    """The training and test rows of each fold of `cv`, a splitter or an iterable of such pairs.

    A splitter that wants groups gets `task`, each row's task. It is None if rows have none.
    """
    table = as_table(X)
    if hasattr(cv, "split"):
        if is_records(X):  # scikit-learn would count a dict's columns as its rows
            columns = [table.column(j) for j in range(table.n_columns)]
            names = table.names or [f"x{j}" for j in range(table.n_columns)]
            X = make_frame(names, [column.tolist() for column in columns], table.library)
        by_group = holds_out_tasks(cv)
        if by_group and task is None:
            raise ValueError(
                f"cv={cv!r} holds out whole tasks, but no column of X names a task; give task=, or "
                "a list of (train, test) as cv."
            )
        pairs = cv.split(X, y, task) if by_group else cv.split(X, y)
    else:
        pairs = cv
    rows = np.arange(table.n_rows)
    try:
        splits = [(rows[_index(train)], rows[_index(test)]) for train, test in pairs]
    except IndexError as error:
        raise ValueError(
            f"cv names a row that X lacks ({error}); give positions from 0, not an index's labels."
        ) from None
    if not any(len(test) for _, test in splits):
        raise ValueError(f"cv={cv!r} holds out no rows; give a number of folds, or a splitter.")
    return splits


def _index(rows: UserTable) -> UserTable:
    """Positions, a mask or a slice, as NumPy takes it."""
    return list(rows) if isinstance(rows, tuple) else rows
