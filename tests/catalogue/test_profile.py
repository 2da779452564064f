"""`radial`, a user's function of the squared distance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.spatial

import jaxkern as jk
from tests.truth import close, flat

slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


def half(r2):
    return jnp.exp(-jnp.sqrt(r2))


def three_halves(r2):
    return (1 + jnp.sqrt(3 * r2)) * jnp.exp(-jnp.sqrt(3 * r2))


def slope(u, x):
    return jax.grad(u)(x)


def curvature(u, x):
    return jax.grad(jax.grad(u))(x)


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("profile", "nu", "columns", "dtype"),
    [
        (three_halves, 1.5, 8, np.float64),
        slow(three_halves, 1.5, 2, np.float32),
        slow(three_halves, 1.5, 120, np.float32),
        slow(half, 0.5, 2, np.float64),
        slow(half, 0.5, 120, np.float32),
    ],
)
def test_a_matern_equals_the_built_in_one(profile, nu, columns, dtype, rng):
    X, probe = rng.normal(size=(40, columns)).astype(dtype), rng.normal(size=(40, 40))
    X[30:], scales = X[:10], np.linspace(1, 2, columns) * columns**0.5

    @jax.jit
    def everything(k):
        score = lambda k, X: (jnp.sum(probe * (K := jk.gram(k, X))), K)
        (in_kernel, in_points), K = jax.grad(score, (0, 1), has_aux=True)(k, X)
        return K, jax.tree.leaves(in_kernel)[0], in_points

    found, expected = map(everything, (jk.radial(profile, scales), jk.matern(nu, scales)))
    for pair in zip(found, expected, strict=True):
        close(*pair, 200 * np.finfo(dtype).eps)


def test_a_rough_profile_subtracts_the_points(rng):
    X = rng.normal(size=(40, 8)).astype(np.float32)
    expected = np.exp(-scipy.spatial.distance.cdist(X, X) / 3)
    close(jk.gram(jk.radial(half, 3.0), X), expected, 1e-6)


def test_a_profile_may_be_zero_over_zero_and_hold_arrays():
    def sincs(r2, rates):
        return jnp.sum(jnp.sin(jnp.sqrt(rates * r2)) / jnp.sqrt(r2))

    k, rates = jk.radial(sincs, rates=[1.0, 4.0]), np.array([1.0, 4.0])
    value, gradient = jax.jit(jax.value_and_grad(lambda k: k(0.5, 0.5)))(k)
    close(value, 3.0)
    close(flat(jk.parameters(gradient, raw=True)), [0, *(0.5 / rates**0.5)])


@pytest.mark.slow
def test_derivatives_at_equal_points():
    x, smooth = np.array([0.0, 0.5]), jk.radial(lambda r2: jnp.exp(-r2 / 2))
    close(jk.gram(smooth, jk.at(x, curvature)), jk.gram(jk.gaussian(), jk.at(x, curvature)))
    expected = jk.gram(jk.matern(1.5), jk.at(x, slope))
    close(jk.gram(jk.radial(three_halves), jk.at(x, slope)), expected, 1e-7)
    for profile, operator in (half, slope), (three_halves, curvature):
        with pytest.raises(jk.InputError, match="derivative"):
            jk.gram(jk.radial(profile), jk.at(x, operator))


def test_bad_profiles_are_refused():
    with pytest.raises(jk.InputError, match="profile must be a function"):
        jk.radial(2.0)
    with pytest.raises(jk.InputError, match="A profile must return one real number"):
        jk.radial(lambda r2: jnp.stack([r2, r2]))(0.0, 1.0)
    with pytest.raises(jk.InputError, match="NaN or infinite"):
        jk.gram(jk.radial(lambda r2: 1 / r2), [0.0, 1.0])


def test_at_zero_a_profile_may_cancel_or_be_steep():
    x = jnp.array([0.0, 0.0, 1.0])
    cancelling = jk.gram(jk.radial(lambda r2: (1 - jnp.exp(-r2)) / r2), x)
    np.testing.assert_allclose(cancelling[0], [1, 1, 1 - np.exp(-1)], 1e-6)
    total = lambda p: jk.gram(jk.radial(lambda r2, p: jnp.exp(-(r2**p)), p=p), x).sum()
    assert abs(jax.jit(jax.grad(total))(0.02)) < 1e-12
