"""What every kernel promises."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxkern as jk
from jaxkern._kernel.base import output_shape
from jaxkern._points.precision import cast
from jaxkern._points.sets import count, take
from tests.contract import CASES
from tests.truth import strict


def pairwise(k, X):
    """The Gram matrix from single pairs, under `lax.map` and `vmap`."""
    rows = jnp.arange(count(X))
    values = jax.lax.map(lambda i: jax.vmap(lambda j: k(take(X, i), take(X, j)))(rows), rows)
    return values if values.ndim == 2 else jnp.hstack(jnp.hstack(values))


@pytest.mark.halved
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_contract(name, dtype):
    k, X = CASES[name]()
    X = cast(jax.tree.map(jnp.asarray, X), dtype)
    n = count(X) * math.prod(output_shape(k, X))
    probe = jnp.asarray(np.random.default_rng(1).normal(size=(n, n)), dtype)
    # Points without floats, such as text, take their precision from v.
    product = lambda k, X: jk.matvec(k, X, X, probe)
    score = lambda matrix: jnp.sum(probe * matrix.astype(dtype))

    @eqx.filter_jit
    def everything(k, X):
        routes = [jk.gram(k, X), jk.gram(k, X, X), pairwise(k, X)]
        gradients = [eqx.filter_grad(lambda k: score(f(k, X)))(k) for f in (jk.gram, pairwise)]  # noqa: B023
        return routes, jk.diagonal(k, X), product(k, X), gradients

    with strict():
        (K, *others), diagonal, applied, gradients = everything(k, X)

    has_floats = any(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(X))
    assert applied.dtype == dtype
    assert not has_floats or {a.dtype for a in (K, *others, diagonal)} == {np.dtype(dtype)}
    K = np.asarray(K, float)
    tolerance = (2e-5 if dtype == np.float32 else 1e-11) * np.abs(K).max()
    assert np.isfinite(K).all() and K.any()
    for other in K.T, *others:
        np.testing.assert_allclose(other, K, rtol=0, atol=tolerance)
    np.testing.assert_allclose(diagonal, np.diag(K), rtol=0, atol=tolerance)
    np.testing.assert_allclose(applied, K @ np.asarray(probe), rtol=0, atol=5 * tolerance)
    assert np.linalg.eigvalsh(K)[0] >= -tolerance

    mask = jk.trainable(k)
    free, held = eqx.partition(k, mask)
    position, unravel = ravel_pytree(free)
    if position.size:
        exact = cast(X, np.float64)
        at = lambda p: np.sum(np.asarray(probe) * jk.gram(eqx.combine(unravel(p), held), exact))
        steps = 1e-5 * np.eye(position.size)
        expected = np.array([(at(position + h) - at(position - h)) / 2e-5 for h in steps])
        slack = (1e-3 if dtype == np.float32 else 1e-6) * (np.abs(expected).max() + np.abs(K).max())
        for gradient in gradients:
            found = ravel_pytree(eqx.filter(gradient, mask))[0]
            np.testing.assert_allclose(found, expected, rtol=0, atol=slack)


@pytest.mark.parametrize("name", CASES)
def test_is_a_plain_pytree_function(name):
    k, X = CASES[name]()
    x, y = take(X, 0), take(X, 1)
    assert all(isinstance(leaf, jax.Array) and not leaf.weak_type for leaf in jax.tree.leaves(k))
    assert jax.eval_shape(jax.jit(k), x, y).shape == 2 * output_shape(k, X)
    assert jax.eval_shape(lambda k: k(x, y), k).shape == 2 * output_shape(k, X)
    assert " at 0x" not in repr(k)
