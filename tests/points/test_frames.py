"""Frames of pandas, Polars and Arrow."""

import datetime
import decimal
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxkern as jk
from jaxkern._points.frames import warn_of_reordered_index
from tests.truth import close, noisy_table

TABLE, Y = noisy_table(6)
K = jk.gaussian([0.7, 3.0])
AB, BA = {"a": TABLE[:, 0], "b": TABLE[:, 1]}, {"b": TABLE[:, 1], "a": TABLE[:, 0]}
DAYS = [datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 2)]


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def frame(request):
    return request.param


def test_columns_are_matched_by_name(frame):
    close(jk.gram(K, pd.DataFrame(AB), frame(BA)), jk.gram(K, TABLE))
    model = jk.ridge(K, frame(AB), frame({"y": Y})["y"], 0.1)
    close(model.predict(frame(BA)), jk.ridge(K, TABLE, Y, 0.1).predict(TABLE))
    with pytest.raises(jk.InputError, match="'c'"):
        model.predict(frame({"a": [1.0], "c": [2.0]}))


def test_every_kind_of_number(frame):
    columns = {"a": [True, False], "b": [2, 3], "c": [decimal.Decimal("0.5")] * 2}
    table = np.array([[1, 2, 0.5], [0, 3, 0.5]])
    close(jk.gram(jk.linear(), frame(columns)), table @ table.T)
    assert jk.gram(K, frame({name: AB[name].astype("f") for name in AB})).dtype == np.float32


def test_names_that_repeat_or_are_no_strings():
    for names in ["a", "a"], [("a", 1), ("a", 2)]:
        close(jk.gram(K, pd.DataFrame(TABLE, columns=names)), jk.gram(K, TABLE))
    close(jk.gram(K, pa.table(list(TABLE.T), names=["a", "a"])), jk.gram(K, TABLE))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (DAYS, "holds dates.*Subtract a start"),
        ([day.date() for day in DAYS], "holds date.*Subtract a start"),
        ([day - DAYS[0] for day in DAYS], "holds dates or durations"),
        (["x", "y"], "holds text.*factorize"),
        ([1.0, None], "has a NaN.* row 1"),
        ([1.0, np.nan], "has a NaN.* row 1"),
        ([1.0, np.inf], "has a NaN or infinite value in row 1"),
    ],
)
def test_bad_column_is_named_with_its_cure(frame, cells, message):
    with pytest.raises(jk.InputError, match=f"Column 'b' of X {message}"):
        jk.gram(K, frame({"a": [1.0, 2.0], "b": cells}))


def test_categories_and_pandas_na():
    coded = (
        pd.DataFrame({"b": pd.Categorical([1, 2])}),
        pl.DataFrame({"b": pl.Series(["x"], dtype=pl.Categorical)}),
        pa.table({"b": pa.array([1, 2]).dictionary_encode()}),
    )
    for X in coded:
        with pytest.raises(jk.InputError, match=r"'b' of X holds categories.*factorize") as caught:
            jk.gram(jk.linear(), X)
        assert "encode" not in str(caught.value)
    for dtype in object, "Float64", "boolean":
        with pytest.raises(jk.InputError, match=r"'b' of X has a NaN or missing value in row 1"):
            jk.gram(jk.linear(), pd.DataFrame({"b": pd.Series([1, pd.NA], dtype=dtype)}))
    with pytest.raises(jk.InputError, match="missing"):
        jk.gram(jk.linear(), [1.0, pd.NA])
    with pytest.raises(jk.InputError, match="Collect"):
        jk.gram(K, pl.LazyFrame(AB))


def test_functions_and_feature_maps_match_a_row_by_name():
    first, swapped = pd.DataFrame(AB), pd.DataFrame(BA)
    functions = [
        jk.rkhs.mean_embedding(K, first),
        jk.rkhs.section(K, first.iloc[1]),
        jk.ridge(K, first, Y, 0.1).function,
        jk.features.nystrom(K, first),
        jk.features.mercer(K, jk.measures.empirical(first), 2).eigenfunctions,
    ]
    for f in functions:
        close(f(swapped.iloc[0]), f(TABLE[0]))
        close(f(pd.Series(TABLE[0])), f(TABLE[0]))
        with pytest.raises(jk.InputError, match="'c'"):
            f(pd.Series({"a": 1.0, "c": 2.0}))
    close(K(first.iloc[0], swapped.iloc[1]), K(*TABLE[:2]))
    assert (functions[0] - jk.rkhs.mean_embedding(jk.gaussian([0.7, 3.0]), swapped)).norm() < 1e-7


def test_nodes_from_a_frame_follow_the_columns_of_the_data(frame):
    makers = [
        lambda nodes: 2.0 * jk.center(K, jk.measures.empirical(nodes)),
        lambda nodes: jk.from_features(jk.features.nystrom(K, nodes)),
    ]
    for make in makers:
        close(jk.gram(make(frame(BA)), frame(AB)), jk.gram(make(TABLE), TABLE))
        with pytest.raises(jk.InputError, match="'c'"):
            jk.gram(make(frame(BA)), frame({"a": [1.0], "c": [2.0]}))
    average = jk.integral(jk.measures.empirical(frame(BA)))
    expected = np.asarray(jk.gram(K, TABLE))
    close(jk.gram(K, frame(AB), average)[:, 0], expected.mean(axis=1))
    close(jk.gram(K, jk.stack(frame(AB), average))[-1, -1], expected.mean())
    with pytest.raises(jk.InputError, match="are expected"):
        jk.gram(K, frame(AB), jk.at(frame(BA), lambda u, x: jnp.sin(x[0]) * u(x)))


def test_index_in_another_order_warns():
    X, y = pd.DataFrame(AB, index=list("uvwxyz")), pd.Series(Y, index=list("uvwxyz"))
    for given in (X, y[::-1]), ({"t": X["a"]}, y[::-1].to_frame()):
        with pytest.warns(UserWarning, match=r"another order.*y.loc\[X.index\]"):
            warn_of_reordered_index(*given)
    with warnings.catch_warnings(action="error"):
        for given in (X, y), (X, y.reset_index(drop=True)), (TABLE, y[::-1]), (X, pl.Series(Y)):
            warn_of_reordered_index(*given)
