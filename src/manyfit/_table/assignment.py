"""From the arguments that name columns to the columns' positions, refusing a clash of roles."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._table.table import Table
from manyfit._typing import UserTable

COMPATIBLE = [
    {"time", "slopes"},
    {"categorical", "slopes"},
    {"task", "categorical"},
    {"factors", "categorical"},
]


@dataclass(frozen=True)
class Assignment:
    task: list[int]
    factors: list[list[int]]
    exposure: int | None
    time: int | None
    categorical: list[int]
    slopes: list[int] | None  # None to find them

    @classmethod
    def of(cls, table: Table, arguments: dict[str, UserTable]) -> Self:
        def one(role: str) -> int | None:
            key = arguments.get(role)
            return None if key is None else table.locate(key, role)

        def each(role: str) -> list[int]:
            return [table.locate(key, role) for key in _listed(arguments[role])]

        finds_slopes = isinstance(arguments["slopes"], str) and arguments["slopes"] == "auto"
        assignment = cls(
            table.locate_all(arguments["task"]),
            [table.locate_all(keys, "factors") for keys in _listed(arguments["factors"])],
            one("exposure"), one("time"), each("categorical"),
            None if finds_slopes else each("slopes"),
        )  # fmt: skip
        assignment._check(table)
        return assignment

    def feature_columns(self, n_columns: int) -> list[int]:
        taken = {*self.task, *(j for columns in self.factors for j in columns), self.exposure}
        return [j for j in range(n_columns) if j not in taken]

    def _check(self, table: Table) -> None:
        if self.slopes and not self.task:
            raise ValueError("slopes are effects that vary by task, so they need task= as well.")
        # An id may stand alone and also in combinations, as a school does in its classes.
        groupings = [("task", self.task), *(("factors", columns) for columns in self.factors)]
        seen: dict[frozenset[int], str] = {}
        for role, columns in groupings:
            if (key := frozenset(columns)) in seen:
                raise _clash(table, columns[0], seen[key], role)
            seen[key] = role
        ids = {j: role for role, columns in reversed(groupings) for j in columns}
        claims = {j: [role] for j, role in ids.items()}
        others = {"exposure": [self.exposure], "time": [self.time]}
        for role, named in (
            others | {"categorical": self.categorical, "slopes": self.slopes}
        ).items():
            for j in named or []:
                if j is not None:
                    for earlier in claims.setdefault(j, []):
                        if {earlier, role} not in COMPATIBLE:
                            raise _clash(table, j, earlier, role)
                    claims[j].append(role)


def _listed(keys: UserTable) -> list[UserTable]:
    if keys is None:
        return []
    return [keys] if np.isscalar(keys) else list(keys)


def _clash(table: Table, position: int, first: str, second: str) -> ValueError:
    where = f"twice in {first}" if first == second else f"in both {first} and {second}"
    return ValueError(
        f"The {table.describe(position)} is named {where}, but a column has one role; leave it "
        "out of one, or copy the column."
    )
