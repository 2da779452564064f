"""The derivative of `learn`, against finite differences of whole searches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from tests.truth import close

pytestmark = pytest.mark.end_to_end

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(-2, 2, (40, 3)), RNG.uniform(-2, 2, (5, 3))
NOISE, CHANGE = 0.1 * RNG.normal(size=(2, 40))
K = 1.0 * jk.matern(2.5, np.ones(3))


def answers(model):
    return model.predict(Z).sum() + model.variance(Z).sum()


def difference(f, step):
    return (f(step) - f(-step)) / (2 * step)


@pytest.mark.slow
def test_in_the_data_with_an_irrelevant_column_and_without_noise():
    def f(t, noise):
        y = jnp.sin(X[:, 0] + (1 + t) * X[:, 1]) + noise * (NOISE + t * CHANGE)
        return answers(jk.learn(K, X * (1 + t), y))

    derivative = jax.jit(jax.grad(f))
    for noise in 1.0, 0.0:
        close(derivative(0.0, noise), difference(lambda t: f(t, noise), 1e-2), 2e-3)  # noqa: B023


def test_in_weights_and_fixed_values():
    def model(t):
        k, y = 1.0 * jk.gaussian(jk.fixed(1 + t)), np.sin(X[:, 0]) + NOISE
        return jk.learn(k, X, y, jk.fixed(0.02 + t / 100), weights=1 + t * CHANGE, steps=20)

    f = lambda t: answers(model(t))
    close(jax.jit(jax.jacfwd(f))(0.0), difference(f, 1e-3), 1e-4)
    assert jax.grad(lambda k: k(X[0], X[1]))(model(0.0).kernel).kernel.lengthscale == 0


def test_it_is_nan_short_of_a_minimum():
    objective = lambda k, X, y, penalty: jnp.cosh(k.scale - y[0])
    options = {"objective": objective, "penalty": jk.fixed(1.0)}
    best = lambda y, steps: (
        jk.learn(1.0 * jk.linear(), [1.0], y[None], steps=steps, **options).kernel.scale
    )
    assert np.isnan(jax.jit(jax.grad(best), static_argnums=1)(5.0, 2))
    close(jax.jit(jax.grad(best), static_argnums=1)(5.0, 30), 1.0, 1e-4)


@pytest.mark.slow
def test_without_jit_and_in_a_closure():
    def f(t):
        k = 1.0 * jk.warp(jk.gaussian(), lambda x: x * jnp.array([1, 1 + t, 0.1]))
        return answers(jk.learn(k, X, np.sin(X[:, 0]) + NOISE))

    close(jax.grad(f)(0.0), difference(f, 1e-3), 1e-3)


@pytest.mark.slow
def test_in_large_units_and_at_a_best_validation():
    """Far from the data, the prediction is the mean, which follows a shift of the targets."""
    level, y = jax.tree_util.Partial(lambda c, x: c, jnp.zeros(())), np.sin(X[:, 0]) + NOISE + 3
    k, options = 1.0 * jk.gaussian(jk.fixed(1.0)), {"mean": level, "steps": 40}
    far = lambda t, **more: jk.learn(k, X, 1e4 * (y + t), **options, **more)(X[0] + 99) / 1e4
    close(jax.jit(jax.grad(far))(0.0), 1.0, 1e-3)
    held = Z, 1e4 * (np.sin(Z[:, 0]) + 3 + np.cos(np.arange(5.0)))
    assert np.isnan(jax.jit(jax.grad(lambda t: far(t, validation=held)))(0.0))
