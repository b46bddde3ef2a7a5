"""What fitting a table gives its estimator."""

from typing import Any, NamedTuple

import numpy as np


class Fit(NamedTuple):
    predictor: Any
    results: dict[str, Any]  # `cv_results_`
    held_out: Any  # `held_out_`


def by_target(results: dict[Any, dict[str, Any]], *earlier: dict[str, Any]) -> dict[str, Any]:
    """Each target's `cv_results_` as one, after any that already have a column of targets."""
    each = [
        *earlier,
        *({"target": [name] * len(own["member"])} | own for name, own in results.items()),
    ]
    return {
        key: np.concatenate([own[key] for own in each])
        if isinstance(first, np.ndarray)
        else [cell for own in each for cell in own[key]]
        for key, first in each[0].items()
    }
