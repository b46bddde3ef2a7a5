"""What fitting a table gives its estimator."""

from typing import Any, NamedTuple


class Fit(NamedTuple):
    predictor: Any
    results: dict[str, Any]  # `cv_results_`
    held_out: Any  # `held_out_`
