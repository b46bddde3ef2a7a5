"""A guarantee for a fitted model, and its wording."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, Context

ERROR = "0-1 error"
SQUARED_ERROR = "squared error"
INDEPENDENT = "the rows are independent: no time series, repeated subjects or copies"
IN_RANGE = "every target lies in the given range, which was fixed before seeing the rows"
SAME_SOURCE = "new rows come from the same tasks, and from the same distribution as these"


@dataclass(frozen=True)
class Certificate:
    """What can be proved about a fitted model. ``print`` gives it in sentences.

    Attributes
    ----------
    bound : float
        With probability at least 1 - `delta`, the mean of `quantity` over the tasks, on new rows,
        is at most this. It is the sum of `terms`, or the worst possible value if that is less.
    empirical : float
        The mean over tasks of the loss on the rows given.
    quantity : str
        "0-1 error", "squared error", or the excess of a model's own loss.
    terms : dict
        The parts of the bound, in its units.
    vacuous : bool
        Whether the bound says nothing: any model meets it, or it is no less than `baseline`.
    assumptions : tuple of str
        What must be true for the bound to hold. The rows cannot show that it is.
    notes : tuple of str
        How the claim was restricted to suit these rows.
    delta : float
    held_out : bool
        Whether the rows were taken to be fresh.
    method : str
        The inequality: "kl", "hoeffding", "bernstein", "log" or "rademacher".
    n_tasks : int or None
        The tasks that the claim covers. None for completion, where it is a mean over cells.
    n_rows : int
    y_range : pair of floats or None
        To which predictions were clipped.
    baseline : float or None
        The loss on the same rows of the best constant prediction; for an excess, of predicting 0.
    """

    bound: float
    empirical: float
    quantity: str
    terms: dict[str, float]
    vacuous: bool
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    delta: float
    held_out: bool
    method: str
    n_tasks: int | None
    n_rows: int
    y_range: tuple[float, float] | None = None
    baseline: float | None = None

    def to_dict(self) -> dict[str, object]:
        """Every attribute, in the types of JSON."""
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def __str__(self) -> str:
        source = "held-out" if self.held_out else "training"
        parts = " + ".join(f"{value:.3g} ({name})" for name, value in self.terms.items())
        lines = [
            f"With probability at least {100 * (1 - self.delta):.12g}%, the {self.quantity} on new "
            f"rows{self._scope()} is at most {_rounded_up(self.bound)}{self._root()}.",
            f"The mean loss on the {self.n_rows:,} {source} rows is {self.empirical:.3g}"
            + ("." if self.baseline is None else f"; that of a constant is {self.baseline:.3g}."),
            f"The terms are {parts}.",
        ]
        if self.y_range is not None:
            lines.append("Predictions are clipped to [{:g}, {:g}].".format(*self.y_range))
        if self.vacuous:
            is_uniform = self.method == "rademacher" and self.quantity in (ERROR, SQUARED_ERROR)
            lines.append(
                "The bound is vacuous: it says nothing, since a constant prediction meets it. It "
                f"takes {'held-out rows' if is_uniform else 'more rows'} or a better model to say "
                "more."
            )
        lines += [*self.notes, "It assumes that:", *(f"- {line}" for line in self.assumptions)]
        return "\n".join(lines)

    def _scope(self) -> str:
        if self.n_tasks is None:
            return ", averaged over cells,"
        return f", averaged over these {self.n_tasks:,} tasks," if self.n_tasks > 1 else ""

    def _root(self) -> str:
        if self.quantity != SQUARED_ERROR:
            return ""
        return f" (its root is {_rounded_up(math.sqrt(self.bound))})"


def error_certificate(
    terms: dict[str, float], baseline: float, y_range: tuple[float, float] | None, *,
    assumptions: Sequence[str], notes: Sequence[str], delta: float, held_out: bool, method: str,
    n_tasks: int | None, n_rows: int,
) -> Certificate:  # fmt: skip
    """From the terms of a bound on a loss from 0 to 1, and a constant's loss on that scale."""
    unit = 1.0 if y_range is None else (y_range[1] - y_range[0]) ** 2
    value = float(sum(terms.values()))
    return Certificate(
        bound=unit * min(value, 1.0), empirical=unit * float(terms["empirical"]),
        quantity=ERROR if y_range is None else SQUARED_ERROR,
        terms={name: unit * float(term) for name, term in terms.items()}, vacuous=value >= baseline,
        assumptions=(*assumptions, *[IN_RANGE] * (y_range is not None)), notes=tuple(notes),
        delta=float(delta), held_out=held_out, method=method, n_tasks=n_tasks, n_rows=n_rows,
        y_range=y_range, baseline=unit * baseline,
    )  # fmt: skip


def _rounded_up(value: float) -> str:
    """Three digits, never below the value, so that the sentence is true as printed."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(repr(value))):g}"
