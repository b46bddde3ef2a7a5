"""How the variance of the target divides, as a sentence and some shares."""

import numpy as np
import polars as pl

from manyfit._app.report.held_out import MODEL, Check
from manyfit._app.report.subject import Subject
from manyfit._typing import Floats
from manyfit.model_selection._cells import Cells
from manyfit.plot._canvas import name_of

_SHARED = "Features, as all tasks share them"


def variance_shares(subject: Subject, held: Check | None) -> tuple[str, dict[str, float]]:
    if held is not None and subject.columns("time"):
        return _of_forecast(subject, held)
    if subject.summary is None and held is not None:
        return "This is how the variance divides:", _by_parts(subject, held.cells, held.expected)
    sentence = "This is how the variance of the rows that it learned from divides:"
    if subject.summary is None:
        return sentence, _by_parts(subject, subject.sample, subject.expected(subject.sample))
    terms = subject.summary.variance_shares
    titles = {"features": _SHARED if subject.task_columns else "The features"}
    titles["time"] = "Each task's path over time"
    shares = {
        titles.get(name, f"Which {name_of(name)} it is"): terms[name]
        for name in sorted(terms, key=terms.__getitem__, reverse=True)
        if name != "noise"
    }
    return sentence, shares | {"Unexplained": terms["noise"]}


def _of_forecast(subject: Subject, held: Check) -> tuple[str, dict[str, float]]:
    """That tasks differ in level is no news to a forecaster, and how well the past fits is none."""
    missed = {name: _missed(held.cells, guess) for name, guess in held.predictions.items()}
    whole = max(missed.get("mean", missed["constant"]), missed[MODEL]) or 1.0
    naive = min((n for n in ("last", "season") if n in missed), key=missed.__getitem__, default="")
    left = float(np.clip(missed.get(naive, whole), missed[MODEL], whole))
    shares = {f"Foreseen by {held.title(naive)}": 1 - left / whole} if left < whole else {}
    shares[f"Foreseen by the model{' beyond that' * bool(shares)}"] = (left - missed[MODEL]) / whole
    whose = "each task's own" if subject.task_columns else "the"
    sentence = f"This is how the held-out times' variance around {whose} earlier mean divides:"
    return sentence, shares | {"Unexplained in a forecast": missed[MODEL] / whole}


def _by_parts(subject: Subject, cells: Cells, guess: Floats) -> dict[str, float]:
    """What the guesses explain of these cells is split by the variances of the model's parts."""
    left = min(_missed(cells, guess) / (_variance(cells, cells.truth) or np.inf), 1.0)
    parts, sample = {"The features": 1.0}, subject.sample
    if subject.task_columns and len(subject.sizes) > 1:
        unseen = pl.lit("a task that no table has").alias(subject.task_columns[0])
        whole, shared = subject.expected(sample), subject.expected(sample, unseen)
        parts = {
            "The other ids" if subject.has_only_ids else _SHARED: _variance(sample, shared),
            "Which task it is": _variance(sample, whole - shared),
        }
    total = sum(parts.values()) or 1.0
    return {name: (1 - left) * part / total for name, part in parts.items()} | {"Unexplained": left}


def _missed(cells: Cells, guess: Floats) -> float:
    return float(np.average(((cells.truth - guess) ** 2).sum(axis=1), weights=cells.weight))


def _variance(cells: Cells, values: Floats) -> float:
    mean = np.average(values, axis=0, weights=cells.weight)
    return float(np.average(((values - mean) ** 2).sum(axis=1), weights=cells.weight))
