"""Tuned sums of kinds beside the trace norm alone, on low-rank tasks that were tampered with.

python benchmarks/sums.py
"""

import time

import numpy as np
from planted import planted

from manyfit import MultiTaskRegressor
from manyfit.sharing import OutlierTasks, Sparse, Sum, TraceNorm


def unrelated_tasks(coef, rng):
    changed = coef.copy()
    changed[:10] = rng.normal(size=(10, coef.shape[1])) * 0.5
    return changed


def moved_weights(coef, rng):
    return coef + 2 * (rng.random(coef.shape) < 0.02)


def main():
    print("| Change | Second part | Squared error over the trace norm's | Seconds |")
    print("|---|---|--:|--:|")
    task, X, y, coef = planted(200, 40, 30, 2)
    for change, part in ((unrelated_tasks, OutlierTasks()), (moved_weights, Sparse())):
        truth = change(coef, np.random.default_rng(1))
        target = y + np.einsum("ij,ij->i", X, (truth - coef)[task])
        errors = []
        for kind in (TraceNorm(), Sum([TraceNorm(), part])):
            start = time.process_time()
            model = MultiTaskRegressor(0, kind).fit(np.c_[task, X], target)
            errors.append(((model.coef_ - truth) ** 2).mean())
        cells = change.__name__, part, f"{errors[1] / errors[0]:.2f}"
        print("| {} | {} | {} | {:.0f} |".format(*cells, time.process_time() - start), flush=True)
        if isinstance(part, OutlierTasks):
            first = sorted(model.outlier_tasks_[:10].tolist())
    print(f"\nTasks 0 to 9 are unrelated, and the ten largest outliers are {first}.")


if __name__ == "__main__":
    main()
