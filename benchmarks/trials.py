"""How often the 95% interval of a treatment holds its effect, in trials of six clusters.

Prints a Markdown table. Clusters have 10 to 30 rows, and their effects a deviation of 0.5.
"""

import argparse
import warnings

import numpy as np

from manyfit import ManyfitClassifier, ManyfitRegressor

EFFECT = 0.4
DRAWS = {
    "squared": lambda rng, link: rng.normal(link),
    "poisson": lambda rng, link: rng.poisson(np.exp(1 + link)),
    "gamma": lambda rng, link: rng.gamma(4, np.exp(link) / 4),
    "logistic": lambda rng, link: link > rng.logistic(size=len(link)),
}


def covers(loss, rng):
    """By the normal law, and by the model's own interval."""
    cluster = np.arange(6).repeat(rng.integers(10, 31, 6))
    y = DRAWS[loss](rng, rng.normal(0, 0.5, 6)[cluster] + EFFECT * (cluster % 2))
    kind = ManyfitClassifier if loss == "logistic" else ManyfitRegressor
    model = kind(0, loss=loss, shared="linear", slopes=(), cv=2, n_jobs=1)
    table = model.fit(np.column_stack([cluster, cluster % 2]), y).shared_effects(0.95)
    estimate, se, lower, upper = (table[name][1] for name in ("estimate", "se", "lower", "upper"))
    return abs(estimate - EFFECT) < 1.96 * se, lower < EFFECT < upper


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    n_trials = parser.parse_args().trials
    warnings.simplefilter("ignore")
    print("| Loss | By the normal law | manyfit |\n|---|--:|--:|")
    for loss in DRAWS:
        rng = np.random.default_rng(0)
        normal, own = np.mean([covers(loss, rng) for _ in range(n_trials)], axis=0)
        print(f"| {loss} | {normal:.1%} | {own:.1%} |", flush=True)
