"""What gradient descent changes, and what it sees of the rows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manyfit._typing import Array


class Parameters(NamedTuple):
    weights: list[Any]
    biases: list[Any]
    shared: Any  # (n_groups, n_units + 1)
    heads: Any  # (n_tasks, n_groups, n_units + 1), in multiples of the spread
    log_spread: Any  # (n_units + 1,)
    log_noise: Any  # of the standard deviation


class Batch(NamedTuple):
    inputs: Array
    task: Array
    y: Array  # (n_rows, n_groups)
    weight: Array  # each row's count over the mean count
    task_count: Array  # the total count of each row's task


def padded(size: int) -> int:
    """Sizes are rounded up so that similar problems, such as folds, share one compilation."""
    multiple = 32 if size <= 1024 else 1024
    return max(-(-size // multiple), 1) * multiple


def initial_parameters(
    n_features: int, hidden: Sequence[int], n_tasks: int, n_groups: int, rng: np.random.Generator
) -> Parameters:
    shapes = list(pairwise([n_features, *hidden]))
    weights = [rng.normal(size=shape) / np.sqrt(max(shape[0], 1)) for shape in shapes]
    # Of few inputs, units at the usual scale are all nearly linear, and the heads' spreads would
    # shrink to nothing before the layers had found anything that oscillates.
    weights[0] *= np.sqrt(1 + 8 / max(n_features, 1))
    weights[0] = np.pad(weights[0], [(0, padded(n_features) - n_features), (0, 0)])
    # Without biases an odd activation would start from odd functions alone.
    biases = [rng.normal(scale=1.0, size=n_units) for n_units in hidden]
    shared = np.zeros((n_groups, hidden[-1] + 1), np.float32)
    spread = np.append(np.full(hidden[-1], hidden[-1] ** -0.5), 0.5)
    return Parameters(
        [weight.astype(np.float32) for weight in weights],
        [bias.astype(np.float32) for bias in biases],
        shared,
        np.zeros((padded(n_tasks), *shared.shape), np.float32),
        np.log(spread).astype(np.float32),
        np.array(np.log(0.5), np.float32),
    )
