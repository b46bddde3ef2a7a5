"""What large problems rely on: samples of tasks, storages, memory, threads and start-up."""

import numpy as np
import pytest
from scipy import sparse

from manyfit._data.build import Rows, Weighting, build
from manyfit._data.scaling import Scaling


def task_data(X, task, y, n_classes=0):
    rows = Rows(X, task, task.max() + 1, y, np.ones(len(y)), None, n_classes)
    return build(rows, Scaling.identity(X.shape[1]), Weighting.of("size", rows.task_counts()))[0]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_sample_holds_the_same_whole_tasks_in_any_row_order(storage, n_classes):
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(3000), rng.integers(1, 20, 3000))
    X, y = np.c_[task, rng.normal(size=(len(task), 30))], rng.integers(0, 3, len(task))
    groups, chosen = max(n_classes, 1), []
    for order in (np.arange(len(task)), rng.permutation(len(task))):
        sample = task_data(storage(X[order]), task[order], y[order], n_classes).sample(700, seed=1)
        ids = np.concatenate([block.design.dense()[:, 0] for block in sample.blocks])
        chosen.append(np.unique(ids).astype(int))
        np.testing.assert_array_equal(ids, np.tile(task[np.isin(task, chosen[-1])], groups))
        assert (sample.n_tasks, sample.n_rows) == (700 * groups, len(ids))
        assert sum(block.design.n_tasks for block in sample.blocks) == sample.n_tasks
        assert sample.joined("weight").sum() == pytest.approx(1)
    np.testing.assert_array_equal(*chosen)
