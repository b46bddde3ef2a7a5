"""From the arguments that name columns to the columns' positions, refusing a clash of roles."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._checks import Message, Option, invalid, preview
from manyfit._table.levels import Levels
from manyfit._table.table import Table
from manyfit._typing import UserTable

FEATURE_ROLES = {"time", "categorical", "slopes", "interactions"}  # a column may have several
COMPATIBLE = [{"task", "categorical"}, {"factors", "categorical"}]


@dataclass(frozen=True)
class NamedSlopes:
    terms: list[list[int]]  # a feature, or several that interact
    is_correlated: bool


@dataclass(frozen=True)
class Assignment:
    task: list[int]
    factors: list[list[int]]
    exposure: int | None
    time_columns: list[int]  # several spell a date together
    categorical: list[int]
    varying: dict[int, NamedSlopes] | None  # by grouping, the task first; None to find them
    interactions: list[list[int]]
    ids: frozenset[int]  # the columns of the task and the factors that are not features too
    has_precisions: bool  # a row's weight is one over its known variance
    is_plain: bool  # nothing is to be chosen or blended
    trials: int | None = None
    text: list[int] | None = None  # None to find the columns of free text
    encoder: object = None
    is_linear: bool = False

    @classmethod
    def of(cls, table: Table, arguments: dict[str, UserTable]) -> Self:
        def one(role: str) -> int | None:
            key = arguments.get(role)
            return None if key is None else table.locate(key, role)

        task, named = table.locate_all(arguments["task"]), _listed(arguments["factors"])
        factors = [_id_columns(table, keys, "factors") for keys in named]
        ids = set(task)
        for keys, columns in zip(named, factors, strict=True):
            ids |= set(columns) - (set() if np.isscalar(keys) else _recurring(table, columns))
        has_precisions = arguments["weights"] == "precision"
        varying = _slopes(table, [task] * bool(task) + factors, arguments)
        is_plain = arguments["shared"] == "linear" and varying is not None
        assignment = cls(
            task, factors, one("exposure"), table.locate_all(arguments["time"], "time"),
            [table.locate(key, "categorical") for key in _listed(arguments["categorical"])],
            varying or ({} if has_precisions else varying),
            _interactions(table, arguments.get("interactions")), frozenset(ids), has_precisions,
            has_precisions or (is_plain and arguments["time"] is None), one("trials"),
            _text(table, arguments.get("text", "auto")), arguments.get("encoder"),
            arguments["shared"] == "linear",
        )  # fmt: skip
        assignment._check(table)
        return assignment

    @property
    def time(self) -> int | None:
        return self.time_columns[0] if self.time_columns else None

    def feature_columns(self, n_columns: int) -> list[int]:
        taken = {*self.ids, self.exposure, self.trials}
        return [j for j in range(n_columns) if j not in taken]

    def _check(self, table: Table) -> None:
        # An id may stand alone and also in combinations, as a school does in its classes.
        groupings = [("task", self.task), *(("factors", columns) for columns in self.factors)]
        seen: dict[frozenset[int], str] = {}
        for role, columns in groupings:
            if (key := frozenset(columns)) in seen:
                raise _clash(table, columns[0], seen[key], role)
            seen[key] = role
        claims = {
            j: [role] for role, columns in reversed(groupings) for j in columns if j in self.ids
        }
        slopes = [term for named in (self.varying or {}).values() for term in named.terms]
        others: dict[str, Iterable[int | None]] = {
            "exposure": [self.exposure], "time": self.time_columns, "categorical": self.categorical,
            "trials": [self.trials], "slopes": {j for term in slopes for j in term},
            "interactions": {j for term in self.interactions for j in term},
            "text": self.text or [],
        }  # fmt: skip
        for role, named in others.items():
            for j in named:
                if j is None:
                    continue
                for earlier in claims.setdefault(j, []):
                    pair = {earlier, role}
                    is_shared = pair < FEATURE_ROLES and pair != {"time", "categorical"}
                    if len(pair) == 1 or not (is_shared or pair in COMPATIBLE):
                        raise _clash(table, j, earlier, role)
                claims[j].append(role)


def _listed(keys: UserTable) -> list[UserTable]:
    if keys is None:
        return []
    return [keys] if np.isscalar(keys) else list(keys)


def _text(table: Table, keys: UserTable) -> list[int] | None:
    is_auto = isinstance(keys, str) and keys == "auto"
    return None if is_auto else [table.locate(key, "text") for key in _listed(keys)]


def _id_columns(table: Table, keys: UserTable, role: str) -> list[int]:
    """One column, a tuple of them, or R's "school/class"."""
    names = table.names or ()
    if isinstance(keys, str) and keys not in names and set(keys.split("/")) <= set(names):
        keys = keys.split("/")
    return table.locate_all(keys, role)


def _recurring(table: Table, columns: list[int]) -> set[int]:
    """The columns that alone do not tell a combination's levels apart, as a treatment does not."""
    if len(columns) < 2:
        return set()
    if not table.n_rows:  # the header of a Dask frame, which must not rule any role out
        return set(columns)
    codes = [Levels.find(table.labels(j))[1] for j in columns]
    filled, level = np.min(codes, axis=0) >= 0, np.zeros(table.n_rows, int)
    for own in codes:
        level = np.unique(level * (own.max() + 2) + own, return_inverse=True)[1]
    counts = [len(np.unique(own[filled])) for own in (level, *codes)]
    return {j for j, count in zip(columns, counts[1:], strict=True) if count < counts[0]}


def _interactions(table: Table, given: UserTable) -> list[list[int]]:
    terms = _listed(given)
    if any(np.isscalar(term) or len(term) < 2 for term in terms):
        raise invalid("interactions", given, "give a list of tuples, each of two or more features")
    return [[table.locate(key, "interactions") for key in term] for term in terms]


def _slopes(
    table: Table, groupings: list[list[int]], arguments: dict[str, UserTable]
) -> dict[int, NamedSlopes] | None:
    def grouping(keys: UserTable, role: str) -> int:
        columns = _id_columns(table, keys, role)
        if set(columns) not in (known := list(map(set, groupings))):
            raise ValueError(
                Message(
                    Option(role), f" names {preview([keys])}, which is neither the task nor a "
                    "factor; add it to ", Option("factors"), ".",
                )
            )  # fmt: skip
        return known.index(set(columns))

    given, chosen = arguments["slopes"], arguments.get("correlated", True)
    correlated = (
        range(len(groupings) * bool(chosen))
        if isinstance(chosen, bool | np.bool_)
        else [grouping(keys, "correlated") for keys in _listed(chosen)]
    )
    if isinstance(given, str) and given == "auto":
        return None
    if isinstance(given, Mapping):
        lists = {grouping(keys, "slopes"): _listed(features) for keys, features in given.items()}
    elif (lists := {0: _listed(given)})[0] and arguments["task"] is None:
        raise ValueError(
            Message(
                "A list of ", Option("slopes"), " holds effects that vary by task, so it needs ",
                Option("task"), " as well; or give the factor whose levels they vary by.",
            )
        )  # fmt: skip
    found = {}
    for g, features in lists.items():
        terms = [[table.locate(key, "slopes") for key in _listed(term)] for term in features]
        for term in terms:
            if terms.count(term) > 1:
                raise _clash(table, term[0], "slopes", "slopes")
        if terms:
            found[g] = NamedSlopes(terms, g in correlated)
    return found


def _clash(table: Table, position: int, first: str, second: str) -> ValueError:
    where = f"twice in {first}" if first == second else f"in both {first} and {second}"
    return ValueError(
        f"The {table.describe(position)} is named {where}, but a column has one role; leave it "
        "out of one, or copy the column."
    )
