"""Input that scikit-learn's own checks would misread."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxkern as jk
from jaxkern.sklearn import KernelClassifier, KernelFeatures, KernelRegressor

TABLE, Y = np.array([[0.0, 1.0], [1.0, 5.0], [2.0, 0.0]]), [0, 1, 1]
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3)]
MISREAD = [
    (np.ma.masked_equal(TABLE, 5.0), "row 1"),
    (list(np.ma.masked_equal(TABLE, 5.0)), "row 1"),
    ([[np.datetime64(day), 1.0] for day in DAYS], "Subtract a start"),
    (pd.DataFrame({"a": Y, "b": [1.0, pd.NA, 2.0]}), "'b' of X has a NaN .* row 1"),
    (pl.DataFrame({"a": Y, "b": [1.0, 2.0, None]}), "'b' of X has a NaN .* row 2"),
]


@pytest.mark.parametrize(("X", "message"), MISREAD, ids=[message for _, message in MISREAD])
def test_masks_dates_and_gaps_are_refused(X, message):
    for estimator in KernelRegressor, KernelClassifier, KernelFeatures:
        with pytest.raises(jk.InputError, match=message):
            estimator(jk.gaussian()).fit(X, Y)


@pytest.mark.parametrize("k", [jk.gaussian(), None])
@pytest.mark.parametrize(
    "X", [pl.DataFrame({"day": DAYS}), pd.DataFrame({"day": pd.to_datetime(DAYS)})]
)
def test_a_column_of_dates_counts_days(k, X):
    predicted = lambda X: KernelRegressor(k, penalty=0.1, learn=False).fit(X, Y).predict(X)
    np.testing.assert_allclose(predicted(X), predicted(TABLE[:, :1]))
    with pytest.raises(jk.InputError, match="'day' of X holds dates"):
        KernelFeatures(jk.gaussian()).fit(X, Y)


def test_mask_is_seen_after_fitting():
    with pytest.raises(jk.InputError, match="row 1"):
        KernelFeatures(count=2).fit(TABLE).transform(MISREAD[0][0])
