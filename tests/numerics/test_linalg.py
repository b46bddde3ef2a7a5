"""The shortcuts to eigenvalues, against matrices whose spectrum is planted."""

import numpy as np
import pytest

from manyfit._methods.numerics.linalg import is_below, top_eigenpairs


@pytest.mark.parametrize("size", [30, 100, 520])
@pytest.mark.parametrize("top", [[9.0, 5.0, 4.0], [3.0, 3.0 - 1e-7, 3.0 - 2e-7]])
def test_the_largest_eigenvalues_and_the_test_of_their_size(size, top):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    matrix = (turn * np.append(top, np.linspace(0, 2.9, size - 3))) @ turn.T
    values, vectors = top_eigenpairs(matrix, 3)
    np.testing.assert_allclose(values, top, rtol=1e-9)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-8)
    assert is_below(matrix, top[0] + 1e-9)
    assert not is_below(matrix, top[0] - 1e-9)
