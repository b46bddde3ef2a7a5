"""What a fit found, as a record that prints well."""

import html
from dataclasses import dataclass, field

from manyfit._model.records import storable

LISTED = 12  # names in one line
TEXT_COLUMNS = ("term", "class", "of", "correlation")


@storable("summary")
@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. Held-out figures come from the folds of `fit`."""

    n_rows: int
    roles: dict[str, list[str]]  # "task", "factors", "numbers" and so on, each with its columns
    n_levels: dict[str, int]  # of the task and of each factor
    loss: str
    noise: str | None  # "shared" or "task"; None if the loss has no noise of its own
    blend: dict[str, float]  # each member's share, for a task that fit saw
    new_task_blend: dict[str, float]
    variance_shares: dict[str, float]  # of the link's variance and the noise's together
    metric: str
    errors: dict[str, float]  # held out: the model's, then each baseline's
    new_task_error: float | None  # with whole tasks held out
    notes: list[str]  # what was done to the data, and what looked wrong in it
    new_level_errors: dict[str, float] = field(default_factory=dict)  # with a factor's held out
    fit: dict[str, str] = field(default_factory=dict)  # of the plain model: link, likelihood
    tables: dict[str, list[list[str]]] = field(default_factory=dict)  # each begins with its header

    @property
    def gain_of_trees(self) -> float | None:
        """The share of the linear model's held-out error that trees and kernels took away."""
        linear = self.errors.get("the linear model")
        return 1 - self.errors["manyfit"] / linear if linear else None

    def sections(self) -> dict[str, dict[str, str]]:
        roles = {role: _listed(names, self.n_levels) for role, names in self.roles.items() if names}
        model = {"rows": f"{self.n_rows:,}", **roles, "loss": self.loss}
        if self.noise is not None:
            model["noise"] = "one level for each task" if self.noise == "task" else "one level"
        errors = {name: f"{error:.4g}" for name, error in self.errors.items()}
        if self.new_task_error is not None:
            errors["manyfit, for a new task"] = f"{self.new_task_error:.4g}"
        for name, error in self.new_level_errors.items():
            errors[f"manyfit, for a new level of {name}"] = f"{error:.4g}"
        if self.gain_of_trees is not None:
            errors["gain over the linear model"] = f"{self.gain_of_trees:.1%}"
        ahead = ", forecasting" if self.roles.get("time") else ""
        sections = {
            "Model": model,
            "Fit": self.fit,
            **{title: _aligned(rows) for title, rows in self.tables.items()},
            "Blend": {} if self.fit else _percents(self.blend),
            "Blend for a new task": _percents(self.new_task_blend)
            if self.new_task_blend != self.blend
            else {},
            "Share of the variance": _percents(self.variance_shares),
            f"Held-out {self.metric}{ahead}": errors,
            "Notes": {f"{number}.": note for number, note in enumerate(self.notes, 1)},
        }
        return {title: rows for title, rows in sections.items() if rows}

    def __repr__(self) -> str:
        lines = []
        for title, rows in self.sections().items():
            width = max(map(len, rows))
            lines += [title, *(f"  {name:{width}}  {text}" for name, text in rows.items())]
        return "\n".join("".join(map(_visible, line)) for line in lines)

    def _repr_html_(self) -> str:
        cell, blocks = '<{0} style="text-align: left">{1}</{0}>'.format, []
        for title, section in self.sections().items():
            rows = self.tables.get(title) or section.items()
            lines = ("".join(cell("td", html.escape(text)) for text in row) for row in rows)
            body = "".join(f"<tr>{line}</tr>" for line in lines)
            blocks.append(f"<h4>{html.escape(title)}</h4><table>{body}</table>")
        return "".join(blocks)


def _listed(names: list[str], n_levels: dict[str, int]) -> str:
    shown = [f"{n} ({n_levels[n]:,} levels)" if n in n_levels else n for n in names[:LISTED]]
    return ", ".join(shown) + (f" and {len(names) - LISTED:,} more" if len(names) > LISTED else "")


def _aligned(rows: list[list[str]]) -> dict[str, str]:
    """A table as a section. Trailing spaces keep apart the first cells that are alike."""
    widths, lines = [max(map(len, column)) for column in zip(*rows, strict=True)], {}
    sides = [str.ljust if name in TEXT_COLUMNS else str.rjust for name in rows[0]]
    for row in rows:
        first, *cells = (
            pad(*cell) for pad, cell in zip(sides, zip(row, widths, strict=True), strict=True)
        )
        while first in lines:
            first += " "
        lines[first] = "  ".join(cells).rstrip()
    return lines


def _percents(shares: dict[str, float]) -> dict[str, str]:
    return {name: f"{share:4.0%}" for name, share in shares.items()}


def _visible(character: str) -> str:
    """A column's name must not be able to drive a terminal."""
    return character if character.isprintable() else repr(character)[1:-1]
