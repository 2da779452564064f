"""No result changes when the caller changes what it was made from."""

import functools
import pickle
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._points.conversion import as_points
from tests.truth import close

K, NEW = jk.gaussian(), np.array([[0.3, 0.1], [1.0, 2.0]])


def aligned(values):
    """JAX shares the memory of an array that starts at a multiple of 64 bytes."""
    buffer = np.zeros(values.size + 8)
    start = -buffer.ctypes.data % 64 // 8
    array = buffer[start : start + values.size].reshape(values.shape)
    array[...] = values
    return array


class Shift(eqx.Module):
    by: np.ndarray

    def __call__(self, x):
        return x * self.by


class Weighted(jk.Kernel):
    by: np.ndarray

    def __call__(self, x, y):
        return jnp.sum(x * self.by * y)


def on_new(k):
    return lambda: jk.gram(k, NEW)


def read(measurements):
    return lambda: jk.gram(K, measurements, NEW)


MAKERS = {
    "function": lambda X, v: functools.partial(jk.Function(K, X, v), NEW[0]),
    "mean_embedding": lambda X, v: functools.partial(jk.rkhs.mean_embedding(K, X), NEW[0]),
    "section": lambda X, v: functools.partial(jk.rkhs.section(K, v), NEW[0]),
    "nystrom": lambda X, v: functools.partial(jk.features.nystrom(K, X), NEW[0]),
    "integral": lambda X, v: read(jk.integral(jk.measures.Measure(X, v))),
    "at": lambda X, v: read(jk.at(X, lambda u, x, c: c * u(x), data=v)),
    "fixed": lambda X, v: on_new(jk.gaussian(jk.fixed(v))),
    "module": lambda X, v: on_new(jk.warp(K, Shift(v)) + jk.warp(K, jk.fixed(Shift(v)))),
    "subclass": lambda X, v: on_new(Weighted(v)),
    "with_parameters": lambda X, v: on_new(jk.with_parameters(Weighted(jnp.ones(2)), {"by": v})),
    "ridge": lambda X, v: functools.partial(jk.ridge(K, X, v, v, weights=v).variance, NEW),
}


@pytest.mark.parametrize("name", MAKERS)
def test_arrays_are_not_shared(name):
    X, v = aligned(np.array([[0.0, 1.0], [1.5, 0.5]])), aligned(np.array([1.0, 2.0]))
    ask = MAKERS[name](X, v)
    before = np.array(ask())
    X += 1
    v *= 3
    np.testing.assert_array_equal(ask(), before)


def test_memory_map_is_not_copied(tmp_path):
    X = np.memmap(tmp_path / "rows", float, "w+", shape=(10, 2))
    assert np.shares_memory(as_points(X), X)


def scaled(u, x, by):
    return by[0] * u(x)


class Scaling:
    def __init__(self, by):
        self.by = by

    def __call__(self, u, x):
        return self.by[0] * u(x)


def through_a_helper(by):
    factor = lambda: by[0]
    return lambda u, x: factor() * u(x)


def in_a_namespace(by):
    settings = types.SimpleNamespace(by=by)
    return lambda u, x: settings.by[0] * u(x)


@pytest.mark.halved
@pytest.mark.parametrize("container", [list, np.array, lambda v: dict(enumerate(v))])
def test_operator_keeps_what_it_held(container):
    makers = [
        lambda by: lambda u, x: by[0] * u(x),
        lambda by: lambda u, x, by=by: by[0] * u(x),
        lambda by: functools.partial(scaled, by=by),
        lambda by: Scaling(by).__call__,
        Scaling,
        through_a_helper,
        in_a_namespace,
    ]
    for make in makers:
        op = make(by := container([2.0]))
        first = jk.at([0.0], op)
        by[0] = 5.0
        close(jk.gram(K, jk.stack(first, jk.at([0.0], op))), [[4, 10], [10, 25]])


def test_unchanged_operator_is_the_same_program_and_pickles():
    op = Scaling(np.array([2.0]))
    for given in lambda: op, lambda: op.__call__:
        first, second = (jk.at([0.0], given()) for _ in range(2))
        assert jax.tree.structure(first) == jax.tree.structure(second)
    held = vars(first.kinds[0])["op"].value
    assert pickle.loads(pickle.dumps(held))(lambda x: x, 3.0) == 6
