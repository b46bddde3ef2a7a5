"""What a fit of several targets found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from manyfit._predictors.summary import LISTED, Summary
from manyfit._table.wide import Name
from manyfit._typing import Floats

CONSTANT = "one mean for all rows"
ALONE = "manyfit, without what the targets learn together"
LISTED_TARGETS = 40
LEAST_CORRELATION = 0.1  # that is listed


@dataclass(frozen=True, repr=False)
class WideSummary(Summary):
    """Its figures are means over the targets, and its errors are relative to the constant's."""

    targets: dict[Name, Summary] = field(default_factory=dict)
    correlation: Floats | None = field(default=None, compare=False)  # of a row's held-out errors

    @classmethod
    def of(cls, targets: dict[Name, Summary], correlation: Floats) -> Self:
        each, first = list(targets.values()), next(iter(targets.values()))
        scored = [(own, own.errors[CONSTANT]) for own in each if own.errors.get(CONSTANT)]
        new = [own.new_task_error / unit for own, unit in scored if own.new_task_error is not None]
        common = [note for note in first.notes if all(note in own.notes for own in each)]
        notes = [
            f"{name}: {note}"
            for name, own in targets.items()
            for note in own.notes
            if note not in common
        ]
        return cls(
            max(own.n_rows for own in each), first.roles, first.n_levels,
            ", ".join(dict.fromkeys(own.loss for own in each)), None,
            _shares(own.blend for own in each), _shares(own.new_task_blend for own in each),
            _shares(own.variance_shares for own in each), f"{first.metric} over the constant's",
            _relative([(own.errors, unit) for own, unit in scored]),
            float(np.mean(new)) if new else None, common + notes,
            _relative([(own.new_level_errors, unit) for own, unit in scored]),
            targets=targets, correlation=correlation,
        )  # fmt: skip

    @property
    def gains(self) -> dict[Name, float]:
        """The share of each target's held-out error that the members of all targets took away."""
        found = self.targets.items()
        return {
            name: 1 - own.errors["manyfit"] / own.errors[ALONE]
            for name, own in found
            if own.errors.get(ALONE)
        }

    @property
    def related(self) -> list[tuple[Name, Name, float]]:
        """The pairs whose errors go together, the closest first."""
        assert self.correlation is not None
        names, pairs = list(self.targets), np.argwhere(np.triu(self.correlation, 1))
        found = [(names[j], names[k], float(self.correlation[j, k])) for j, k in pairs]
        return sorted(
            (p for p in found if abs(p[2]) >= LEAST_CORRELATION), key=lambda p: -abs(p[2])
        )

    def sections(self) -> dict[str, dict[str, str]]:
        sections, gains, rows = super().sections(), self.gains, {}
        del sections["Model"]["rows"]
        for name, own in list(self.targets.items())[:LISTED_TARGETS]:
            parts = [f"{own.n_rows:,} rows", f"{own.loss} loss"]
            if own.errors:
                error, constant = own.errors["manyfit"], own.errors[CONSTANT]
                parts += [f"error {error:.4g} (constant {constant:.4g})"]
            if name in gains:
                parts += [f"gain from the others {gains[name]:.1%}"]
            rows[str(name)] = ", ".join(parts)
        if len(self.targets) > LISTED_TARGETS:
            rows["..."] = f"and {len(self.targets) - LISTED_TARGETS:,} more"
        related = {f"{a} and {b}": f"{value:+.2f}" for a, b, value in self.related[:LISTED]}
        first = {"Model": sections.pop("Model"), "Targets": rows}
        return first | ({"Correlation of the errors": related} if related else {}) | sections


def _shares(each: Iterable[dict[str, float]]) -> dict[str, float]:
    """Their means, the largest first."""
    found = list(each)
    names = dict.fromkeys(name for own in found for name in own)
    means = {name: sum(own.get(name, 0.0) for own in found) / len(found) for name in names}
    return dict(sorted(means.items(), key=lambda item: -item[1]))


def _relative(each: list[tuple[dict[str, float], float]]) -> dict[str, float]:
    """The means of those errors that every target has, each in its target's unit."""
    names = [name for name in (each[0][0] if each else ()) if all(name in own for own, _ in each)]
    return {name: float(np.mean([own[name] / unit for own, unit in each])) for name in names}
