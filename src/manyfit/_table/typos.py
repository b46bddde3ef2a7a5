"""What the user is told of values that are taken for typos."""

from typing import NamedTuple

from manyfit._checks import Message, Option, warn

TYPO_RULES = ("auto", "keep")
NAMED = 3  # cells in a warning
EMPTIED, LEFT_OUT = "The model takes such a cell as empty.", "The model leaves such a row out."


class TypoWarning(UserWarning):
    """A target or a feature lies so far from all the others that it is probably mistyped."""


class Cell(NamedTuple):
    value: float
    column: str
    row: int

    def __str__(self) -> str:
        return f"{self.value:.10g} in {self.column}, row {self.row}"


def name_cells(cells: list[Cell]) -> str:
    more = f"; and {len(cells) - NAMED:,} more" if len(cells) > NAMED else ""
    return "; ".join(map(str, cells[:NAMED])) + more


def warn_of_cells(cells: list[Cell], outcome: str | None = None) -> None:
    """`outcome` says what the model does about them, if anything."""
    if not cells:
        return
    found = (
        f"Possibly mistyped, being far beyond what the other rows suggest: {name_cells(cells)} "
        "(rows count from 0). "
    )
    if outcome is None:
        advice = Message("One such value can spoil the model of every task; correct or drop it.")
    else:
        advice = Message(f"{outcome} If it is right, fit with ", Option("typos", "keep"), ".")
    warn(Message(found, advice), TypoWarning)
