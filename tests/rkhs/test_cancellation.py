"""Kernels whose values are a small difference of large numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from tests.truth import close

NEAR = np.random.default_rng(0).normal(size=(12, 2))
FAR, CENTRED = NEAR + 100, NEAR - NEAR.mean(axis=0)
MEASURE = jk.measures.empirical(FAR)
K = jk.center(jk.linear(), MEASURE)


@pytest.mark.optimized
def test_principal_components_do_not_depend_on_an_offset():
    phi = jk.features.mercer(K, MEASURE, 3)
    close(phi.eigenvalues, [1.033227, 0.289004, 0], 1e-6)
    assert phi.eigenvalues[2] == 0
    for features in phi, jk.features.nystrom(K, FAR):
        table = jax.vmap(features)(FAR)
        close(table @ table.T, CENTRED @ CENTRED.T, 1e-9)


def test_long_lengthscale():
    measure = jk.measures.empirical(NEAR)
    k = jk.center(jk.gaussian(100.0), measure)
    less_one = np.expm1(-np.sum((NEAR[:, None] - NEAR) ** 2, axis=-1) / 2e4)
    H = np.eye(12) - 1 / 12
    expected = np.linalg.eigvalsh(H @ less_one @ H / 12)[:-3:-1]
    close(jk.features.mercer(k, measure, 2).eigenvalues, expected, 1e-9)
    assert jk.check(k, NEAR)


@pytest.mark.halved
@pytest.mark.parametrize(
    "around",
    [
        lambda k: 1e3 * k + 1.0,
        lambda k: k**2,
        lambda k: jk.modulate(k, jnp.sum),
        lambda k: jk.normalize(k),
        lambda k: jk.normalize(jk.exp(1e-3 * k)),
        lambda k: jk.select(k, [0, 1]),
    ],
)
def test_combinators_of_a_centred_kernel(around):
    k = around(K)
    assert jk.check(k, FAR)
    table = jax.vmap(jk.features.nystrom(k, FAR))(FAR)
    close(table @ table.T, jk.gram(k, FAR), 1e-8)


@pytest.mark.optimized
def test_bounds():
    close(jk.rkhs.inclusion(3.0 * K, K, FAR), 3.0, 1e-8)
    assert jk.rkhs.power_function(K, FAR, FAR[:2] + 1).max() < 1e-4
    assert jk.check(K, jk.at(FAR))


def test_centring_hides_no_real_fault():
    k = jk.center(
        jk.kernel(lambda x, y: x @ y - 1e-6 * jnp.prod(x - 100) * jnp.prod(y - 100)), MEASURE
    )
    assert not jk.check(k, FAR)
    with pytest.raises(jk.InputError, match="positive definite"):
        jk.features.nystrom(k, FAR)(FAR[0])


def test_statistics_that_lose_their_digits_say_so():
    X, L = (NEAR + 1e4).astype("f"), jk.linear()
    with pytest.warns(jk.PrecisionWarning, match="offset.*float64"):
        jk.rkhs.squared_mmd(L, X[:6], X[6:])
    with pytest.warns(jk.PrecisionWarning, match="offset.*float64"):
        jk.rkhs.hsic(L, L, NEAR.astype("f"), X)
    gap = NEAR[:6].mean(axis=0) - NEAR[6:].mean(axis=0)
    close(jk.rkhs.squared_mmd(L, FAR[:6], FAR[6:]), gap @ gap, 1e-9)
    assert jk.rkhs.squared_mmd(L, X[:1], X[:1]) == 0 == jk.rkhs.hsic(L, L, NEAR[:8], np.ones(8))
