"""A linear or kernel model beside rows that it may have been fitted on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._model.matrices import Matrix
from manyfit._predictors import LinearPredictor, Predictor
from manyfit._typing import Array, Floats, Ints
from manyfit.bounds._complexity import Sizes
from manyfit.bounds._sample import Sample


@dataclass(frozen=True)
class LinearFit:
    """Rows are sorted by task, and weights are in the user's units."""

    predictor: LinearPredictor
    X: Matrix  # encoded, before any kernel
    y: Array  # two classes are -1 and +1
    scores: Floats
    known: Ints  # each task's number in the model, or -1
    coef: Floats
    intercept: Floats
    sizes: Sizes
    notes: tuple[str, ...]

    @classmethod
    def of(cls, given: Predictor, sample: Sample, grouped: bool = False) -> Self:
        """Refuses what no bound from training rows covers."""
        if (predictor := given.by_task_weights) is None:
            raise refusal(f"it covers linear and kernel models, not {given.estimator}")
        if predictor.classes is not None and (count := len(predictor.classes)) > 2:
            raise refusal(f"its margin is defined for two classes, and there are {count}")
        if predictor.classes is not None and sample.y.max() > 1:
            raise refusal("its margin is defined for the model's two classes, and y has another")
        if predictor.has_log_link:
            raise refusal("it covers predictions that are linear, and these have a log link")
        if sample.shares_rows:
            raise refusal("the tasks of a wide y share rows, so their losses are not independent")
        if grouped:
            raise refusal("it needs independent rows, and groups says that they are not")
        schema, model, notes = predictor.layout.schema, predictor.model, sample.notes
        if schema.fill is not None:
            numeric = [sample.places[j] for j in schema.numeric_columns]
            if np.isnan(sample.table.numbers(numeric).sum()):
                raise refusal("empty cells were filled with means of those rows, which ties them")
            notes += ("The claim is restricted to rows with no empty numeric cell, like these.",)
        assert sample.known is not None
        order = np.argsort(sample.task, kind="stable")
        X = schema.features(sample.table, sample.places, True)
        X = X[sample.source[order]].astype(float, copy=False)
        y = sample.y[order] if predictor.classes is None else 2.0 * sample.y[order] - 1
        scores = predictor.links(X, sample.known[sample.task[order]])[1][:, 0]
        fallback = model.scaling.restore_models(model.fallback)
        coef = np.vstack([model.coef, fallback[:, :-1]])[sample.known]  # -1 picks the fallback
        intercept = np.append(model.intercept, fallback[:, -1])[sample.known]
        sizes = Sizes(np.bincount(sample.task))
        return cls(predictor, X, y, scores, sample.known, coef, intercept, sizes, notes)


def refusal(reason: str) -> ValueError:
    return ValueError(
        f"There is no bound from the training rows: {reason}. Use held-out rows or, in Python, "
        "bounds.fit_certified."
    )
