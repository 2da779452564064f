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
    (pl.DataFrame({"day": DAYS, "b": TABLE[:, 1]}), "'day' of X holds dates"),
    (pd.DataFrame({"day": pd.to_datetime(DAYS), "b": TABLE[:, 1]}), "'day' of X holds dates"),
    (pd.DataFrame({"a": Y, "b": [1.0, pd.NA, 2.0]}), "'b' of X has a NaN .* row 1"),
    (pl.DataFrame({"a": Y, "b": [1.0, 2.0, None]}), "'b' of X has a NaN .* row 2"),
]


@pytest.mark.parametrize(("X", "message"), MISREAD, ids=[message for _, message in MISREAD])
def test_masks_dates_and_gaps_are_refused(X, message):
    for estimator in KernelRegressor, KernelClassifier, KernelFeatures:
        with pytest.raises(jk.InputError, match=message):
            estimator(jk.gaussian()).fit(X, Y)


def test_mask_is_seen_after_fitting():
    with pytest.raises(jk.InputError, match="row 1"):
        KernelFeatures(count=2).fit(TABLE).transform(MISREAD[0][0])
