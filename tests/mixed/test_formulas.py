"""Each row of the manual's table of R's formulas, and more, against R's stored results."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from r_formulas import CASES, RESULTS

FOUND = json.loads(RESULTS.read_text())


@pytest.mark.parametrize("call", CASES)
def test_the_fit_and_its_tests_agree_with_r(call):
    case, theirs = CASES[call], FOUND[call]
    model = case.fit()
    shared = model.shared_effects()
    assert_allclose((shared.estimate - theirs["estimate"]) / theirs["se"], 0, atol=0.01)
    assert_allclose(shared.se, theirs["se"], rtol=0.005)
    variances = np.sort(np.concatenate([own.diagonal() for own in model.variances_.values()]))
    assert_allclose(variances, np.sort(np.ravel(theirs["variances"])), rtol=0.01, atol=1e-3)

    # R was given log y, whose density is that of y times y.
    shift = np.log(case.table().y).sum() if model.loss_ == "lognormal" else 0.0
    assert model.log_likelihood_ + shift == pytest.approx(theirs["log_likelihood"], abs=0.01)
    if "aic" in theirs:
        assert model.aic_ - 2 * shift == pytest.approx(theirs["aic"], abs=0.02)
    if model.loss_ in ("squared", "lognormal", "gamma", "student_t") and "sigma" in theirs:
        scale = case.table().get("w", np.ones(1)).mean() ** 0.5  # noise_ is at the mean weight
        assert model.noise_ * scale == pytest.approx(theirs["sigma"], rel=0.002)
    if model.loss_ == "negative_binomial":
        assert model.noise_**-2 == pytest.approx(theirs["sigma"], rel=0.002)

    if "df" in theirs:
        assert_allclose(shared.df, theirs["df"], rtol=0.01)
        assert_allclose(np.log(shared.p), np.log(theirs["p"]), rtol=0.01, atol=0.01)
        sizes = np.outer(theirs["se"], theirs["se"])
        assert_allclose(model.shared_covariance_ / sizes, theirs["covariance"] / sizes, atol=0.01)
    if "test" in theirs:
        tests = model.test()[["df", "df_residual", "statistic"]].to_numpy()
        expected = np.array(theirs["test"])[:, :3]
        # lmerTest takes a feature that interacts with a number at 0, and not at its mean.
        first = {"Days + I(Days^2)": 1, "Time * factor(Diet)": 2}
        first = sum(place for text, place in first.items() if text in call)
        assert_allclose(tests[first:], expected[first:], rtol=0.01)
    if case.contrast:
        found = model.contrast(*case.contrast)
        estimate, se, df = np.array(theirs["contrast"], float).T
        assert_allclose((found.estimate - estimate) / se, 0, atol=0.01)
        assert_allclose(found.se, se, rtol=0.005)
        if "df" in theirs:
            assert_allclose(found.df, df, rtol=0.01)
