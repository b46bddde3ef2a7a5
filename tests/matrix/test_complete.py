"""`complete` keeps what it was given and fills the rest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from manyfit import TensorCompletion, UnseenWarning, complete
from manyfit._methods.matrix.scales import differ_in_scale


def planted(shape=(40, 12), seed=0):
    """An array of rank 2 with a little noise, and the cells to hide."""
    rng = np.random.default_rng(seed)
    parts = [
        np.prod(np.meshgrid(*(rng.normal(size=n) for n in shape), indexing="ij"), 0)
        for _ in range(2)
    ]
    return sum(parts) + 0.02 * rng.normal(size=shape), rng.random(shape) < 0.2


def error(filled, truth, holes):
    return np.sqrt(np.mean((np.asarray(filled, float) - truth)[holes] ** 2))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_array_keeps_its_cells_and_type(dtype):
    truth, holes = planted()
    array = np.where(holes, np.nan, truth).astype(dtype)
    filled = complete(array)
    assert type(filled) is np.ndarray
    assert filled.dtype == dtype
    np.testing.assert_array_equal(filled[~holes], array[~holes])
    np.testing.assert_array_equal(np.isnan(array), holes)
    assert error(filled, truth, holes) < 0.05


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.floats())
def test_what_is_under_a_mask_is_not_read(hidden):
    truth, holes = planted()
    masked = np.ma.array(np.where(holes, hidden, truth), mask=holes.copy())
    filled = complete(masked, alpha=0.05)
    assert isinstance(filled, np.ma.MaskedArray)
    assert not filled.mask.any()
    np.testing.assert_array_equal(masked.mask, holes)
    np.testing.assert_array_equal(filled.data, complete(np.where(holes, np.nan, truth), alpha=0.05))


def test_masked_integers_and_lists_become_floats():
    table = np.add.outer(np.arange(8), np.arange(6))
    assert complete(np.ma.masked_equal(table, 12))[7, 5] == pytest.approx(12, abs=0.01)
    cells = table.tolist()
    cells[2][3] = None
    assert complete(cells)[2, 3] == pytest.approx(5, abs=0.01)


def test_without_holes_there_is_a_copy():
    table = np.arange(6).reshape(2, 3) + 2**60
    filled = complete(table)
    assert not np.shares_memory(filled, table)
    np.testing.assert_array_equal(filled, table, strict=True)


def test_a_pandas_frame_keeps_labels_types_and_other_columns():
    truth, holes = planted()
    frame = pd.DataFrame(np.where(holes, np.nan, truth), index=list("ab") * 20)
    frame = frame.astype({0: "float32", 1: "Float64"}).rename_axis(index="who", columns="what")
    frame.insert(2, "name", ["x", np.nan] * 20)
    frame["when"], frame["flag"] = pd.Timestamp("2020-01-01"), True
    original = frame.copy()
    filled = complete(frame)
    pd.testing.assert_frame_equal(frame, original)
    pd.testing.assert_frame_equal(filled.mask(frame.isna().to_numpy()), frame)
    assert filled["name"].isna().sum() == 20
    assert error(filled[list(range(12))], truth, holes) < 0.08


def test_a_polars_frame_has_its_nulls_and_nans_filled():
    frame = pl.DataFrame(
        {
            "name": ["a", None, "c", "d", "e"],
            "whole": [1, 2, None, 4, 5],
            "single": pl.Series([2, np.nan, 4, 5, None], dtype=pl.Float32, strict=False),
            "full": [3, 4, 5, 6, 7],
        }
    )
    filled = complete(frame)
    assert filled.dtypes == [pl.String, pl.Float64, pl.Float32, pl.Int64]
    assert filled.select("name", "full").equals(frame.select("name", "full"))
    np.testing.assert_allclose(filled[:, 1:], np.add.outer(range(5), [1, 2, 3]), atol=0.05)


@pytest.mark.parametrize("wrap", [pd.DataFrame, np.array])
def test_columns_in_different_units(wrap):
    truth, holes = planted()
    units = 10.0 ** np.arange(-5, 7)
    filled = complete(wrap(np.where(holes, np.nan, truth + 100) * units))
    assert error(filled / units - 100, truth, holes) < 0.08


def test_sparse_ratings_count_as_one_scale():
    rng = np.random.default_rng(0)
    ratings = np.where(rng.random((200, 500)) < 0.02, rng.integers(1, 6, (200, 500)), np.nan)
    assert not differ_in_scale(ratings, ratio=2, share=0.0)


def test_empty_rows_and_columns_come_from_the_offsets():
    table = np.add.outer(np.arange(9.0), np.arange(7.0))
    frame = pd.DataFrame(table.copy(), index=list("abcdefghi"), columns=list("ABCDEFG"))
    frame.loc["e"] = frame["D"] = np.nan  # the middle ones, whose offsets are 0
    with pytest.warns(UnseenWarning, match=r"row\(s\) 'e', or in the column\(s\) 'D'") as caught:
        filled = complete(frame)
    assert caught[0].filename == __file__
    np.testing.assert_allclose(filled, table, atol=0.01)
    pd.testing.assert_frame_equal(complete(frame, unseen="ignore"), filled)
    with pytest.raises(ValueError, match="wholly empty"):
        complete(frame, unseen="error")


@pytest.mark.parametrize(
    ("array", "params", "message"),
    [
        (np.full((2, 2), np.nan), {}, "Every cell is empty"),
        ([1.0, np.nan], {}, "two or more dimensions"),
        ([[1.0, np.nan], [np.inf, 2.0]], {}, r"\(1, 0\) is infinite"),
        ([["1", "x"]], {}, "should hold numbers"),
        (np.eye(2) * 1j, {}, "Complex"),
        (sparse.eye_array(2), {}, "MatrixCompletion"),
        (pd.DataFrame({"a": ["x", None]}), {}, "no numeric column"),
        (np.eye(2), {"strength": 1}, "strength"),
        (np.eye(2), {"standardize": "yes"}, "standardize"),
    ],
)
def test_bad_input_is_explained(array, params, message):
    with pytest.raises(ValueError, match=message):
        complete(array, **params)


def test_a_tensor_with_an_empty_slice():
    truth, holes = planted((9, 8, 7))
    masked = np.ma.array(truth, mask=holes.copy())
    masked[:, :, 3] = np.ma.masked
    with pytest.warns(UnseenWarning, match=r"slice\(s\) of axis 2: 3"):
        filled = complete(masked, method="cp")
    np.testing.assert_array_equal(filled[~masked.mask], truth[~masked.mask])
    assert np.isfinite(filled).all()
    holes[:, :, 3] = False
    assert error(filled, truth, holes) < 0.15 * truth.std()


def test_a_method_sends_a_matrix_to_tensor_completion():
    truth, holes = planted()
    model = TensorCompletion(method="trace").fit(np.argwhere(~holes), truth[~holes])
    filled = complete(np.where(holes, np.nan, truth), method="trace")
    np.testing.assert_array_equal(filled[holes], model.predict(np.argwhere(holes)))
