"""Points as people hold them."""

import collections
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxkern as jk
from tests.truth import close

TABLE = np.array([[0, 1], [1, 1], [1, 0]])
Pair = collections.namedtuple("Pair", "a b")


class Site(eqx.Module):
    a: jax.Array
    b: jax.Array


@pytest.mark.parametrize(
    "X",
    [
        TABLE.tolist(),
        list(map(tuple, TABLE)),
        TABLE.astype(bool),
        TABLE.astype(np.uint8),
        TABLE.astype(object),
        TABLE.astype(">f8"),
        pd.DataFrame(TABLE),
        pd.DataFrame({"a": pd.array(TABLE[:, 0], "Int64"), "b": TABLE[:, 1] > 0}),
        (TABLE[:, 0], TABLE[:, 1].tolist()),
        {"a": pd.Series(TABLE[:, 0]), "b": TABLE[:, 1:]},
        Site(*jnp.asarray(TABLE.T)),
    ],
    ids=lambda X: type(X).__name__,
)
def test_every_form_of_a_table_gives_one_matrix(X):
    k = jk.gaussian([1.0, 2.0]) + jk.linear()
    close(jk.gram(k, X), jk.gram(k, TABLE.astype(float)), 1e-15)


def test_integers_do_not_wrap_around(x64_off):
    own = jk.kernel(lambda x, y: jnp.exp(-((x - y) ** 2) / 2))
    for k in jk.gaussian(), own, jk.warp(jk.gaussian(), lambda x: -x):
        close(k(np.uint8(3), np.uint8(5)), np.exp(-2), 1e-6)
        close(jk.gram(k, np.array([3, 5], np.uint8))[0, 1], np.exp(-2), 1e-6)
    for k in jk.linear(), jk.kernel(lambda x, y: x * y):
        close(jk.gram(k, np.array([100000], np.int32)), [[1e10]], 1e-6)
    with pytest.raises(jk.InputError, match="does not fit int32"):
        jk.gram(jk.linear(), [2**40])


def test_integers_can_index_a_table():
    tasks = jk.kernel(lambda i, j, table: table[i, j], table=[[2.0, 1.0], [1.0, 3.0]])
    K = jk.gram(2.0 * jk.tensor(jk.linear(), tasks), (np.ones(2, "f"), [1, 0]))
    assert K.dtype == np.float32
    close(K, [[6, 2], [2, 4]], 1e-6)


def test_select():
    close((2.0 * jk.select(jk.gaussian(), [0]))((0, 0), (1, 5)), 1.213061319)
    second = np.outer(TABLE[:, 1], TABLE[:, 1])
    for columns in 1, [-1], slice(1, None), [False, True], np.array([1]):
        close(jk.gram(jk.select(jk.linear(), columns), TABLE), second)
    close(jk.gram(jk.select(jk.linear(), [0, 1]), TABLE), TABLE @ TABLE.T)
    for X in Pair(*TABLE.T), Site(*TABLE.T), dict(pd.DataFrame(TABLE, columns=["a", "b"])):
        close(jk.gram(jk.select(jk.linear(), "b"), X), second)


@pytest.mark.parametrize(
    ("k", "X", "message"),
    [
        (jk.gaussian(), [[0.0], [np.nan], [np.inf]], "X has a NaN or infinite value in row 1"),
        (jk.gaussian(), {"a": [0.0, None]}, r"X\['a'\] has a NaN .* row 1"),
        (jk.gaussian(), np.ma.masked_equal([1.0, 2.0], 2), "row 1"),
        (jk.gaussian(), [], "0 rows"),
        (jk.gaussian(), 3.0, "one row for each point"),
        (jk.gaussian(), [[1], [1, 2]], "differ in length"),
        (jk.gaussian(), ([1], [1, 2]), r"\[1, 2\]"),
        (jk.gaussian(), [1j], "complex"),
        (jk.gaussian(), np.arange(2).astype("m8[s]"), "timedelta"),
        (jk.gaussian(), [[np.datetime64("2020-01-01"), 1.0]], "datetime64.*Subtract a start"),
        (jk.gaussian(), [[1.0, 1.0], [np.timedelta64(1, "D"), 1.0]], "timedelta64.*Subtract"),
        (jk.gaussian(), np.ma.array(np.arange(2).astype("M8[D]"), mask=[0, 1]), "datetime64"),
        (jk.gaussian(), np.array([1.0, np.str_("2")], object), "encode"),
        (jk.gaussian(), np.array([1.0, 1j], object), "one real number"),
        (jk.gaussian(), list(np.ma.masked_equal(TABLE + np.array([3, 2]), 2)), "row 2"),
        (jk.gaussian(), jnp.array([[0.0, 1.0], [1.0, jnp.inf]]), "row 1"),
        (jk.gaussian(), ["ab", "cd"], "encode"),
        (jk.gaussian(), [nx.path_graph(2), nx.path_graph(2)], "encode"),
        (jk.gaussian(), scipy.sparse.eye_array(2), "toarray"),
        (jk.gaussian(), pd.DataFrame({"a": [1], "city": ["x"]}), "'city'"),
        (jk.gaussian(), pd.DataFrame({"day": pd.to_datetime(["2020"])}), "'day'"),
        (jk.gaussian([1, 2, 3]), TABLE, "3 values of lengthscale.*2 columns"),
        (jk.gaussian([1, 2, 3]), [1.0], "3 values of lengthscale.*1 column"),
        (jk.select(jk.linear(), [2]), TABLE, "column 2.*have 2"),
        (jk.tensor(jk.linear(), jk.linear()), TABLE, "no tuple"),
        (jk.kernel(lambda x, y: x * y), TABLE, "one real number"),
        (jk.geometric(), [0.5, 1.5], "unit ball.*row 1"),
        (1 + jk.warp(jk.geometric(), jnp.exp), [-1.0, 0.5], "unit ball.*row 1"),
        (jk.normalize(jk.restrict(jk.linear(), lambda x: x > 0)), [1, -1], "Row 1 of X is outside"),
        (jk.exp(jk.linear()), [1.0, 40.0], "NaN or infinite value at row 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_points_are_named(k, X, message):
    with pytest.raises(jk.InputError, match=message):
        jk.gram(k, X)


def test_a_point_outside_the_domain_is_nan_when_traced():
    with pytest.raises(jk.InputError, match="unit ball"):
        jk.geometric()(1.5, 0.1)
    assert np.isnan(jax.jit(jk.geometric())(1.5, 0.1))


def test_a_lossy_cast_warns(x64_off):
    with pytest.warns(jk.PrecisionWarning, match="offset.*x64") as caught:
        jk.gram(jk.gaussian(120.0), 1.7e9 + 60.0 * np.arange(20))
    assert caught[0].filename == __file__
    with pytest.warns(jk.PrecisionWarning, match="merges"):
        jk.gram(jk.gaussian(), np.append(1.7e9 + 60.0 * np.arange(19), 0))
    jk.gram(jk.gaussian(), np.full(20, 1.7e9 + 1))


def test_a_matrix_too_large_is_refused():
    with pytest.raises(jk.InputError, match=r"GB.*matvec"):
        jk.gram(jk.gaussian(), np.zeros(3_000_000))


@pytest.mark.slow
def test_array_on_several_devices_is_checked_where_it_is():
    script = """
import jax, numpy as np, pytest
jax.config.update("jax_num_cpu_devices", 2)
import jaxkern as jk
from jaxkern._points.conversion import as_points
rows = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
good, bad = (jax.device_put(np.array([0, 1, 2, last], "f"), rows) for last in (3, np.nan))
copy = np.asarray
def asarray(value, *rest, **options):
    assert not (isinstance(value, jax.Array) and value.ndim), "copied to the host"
    return copy(value, *rest, **options)
np.asarray = asarray
as_points(good)
with pytest.raises(jk.InputError, match="row 3"):
    as_points(bad)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
