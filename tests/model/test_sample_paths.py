"""Sample paths have the mean and the covariance of the posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from tests.truth import close, finite_differences, noisy_table

X, Y = noisy_table(12, outputs=2)
Z, WEIGHTS = np.vstack([X[:2], [[0.0, 0.1], [3.0, 3.0]]]), np.arange(12) % 3
CASES = {
    "spectrum": (2.0 * jk.matern(2.5, [1.0, 2.0]), None),
    "mixed": (jk.warp(jk.gaussian(), jnp.tanh) + 0.1 * jk.linear(), jk.solvers.ConjugateGradient()),
    "features": (jk.polynomial(2), None),
    "centres": (jk.gaussian(), jk.solvers.Nystrom(5)),
}


@pytest.mark.halved
@pytest.mark.parametrize(("k", "solver"), CASES.values(), ids=CASES)
def test_moments(k, solver):
    model = jk.ridge(k, X, Y[:, 0], 0.3, weights=WEIGHTS, mean=0.5, solver=solver)
    values = np.asarray(jax.vmap(model.sample_paths(3000, features=2048))(Z))
    std = np.sqrt(model.variance(Z))
    assert np.all(np.abs(values.mean(axis=1) - model.predict(Z)) < 0.08 * std)
    assert np.all(np.abs(np.cov(values) - model.covariance(Z)) < 0.12 * np.outer(std, std))


@pytest.mark.slow
def test_paths_are_fixed_functions_of_the_key():
    model = jk.ridge(jk.gaussian(), X, Y, 0.1)
    paths = model.sample_paths(3, features=64)
    assert paths(Z[2]).shape == (3, 2) and "3 paths" in repr(paths)
    close(jax.jacobian(paths)(Z[2]).reshape(6, 2).T, finite_differences(paths, Z[2]), 1e-6)
    close(jax.jit(lambda model: model.sample_paths(3, features=64)(Z[2]))(model), paths(Z[2]))
    assert (model.sample_paths(3, features=64, key=jax.random.key(1))(Z[2]) != paths(Z[2])).all()


def test_float32_stays_float32():
    model = jk.ridge(jk.matern(2.5, [1.0, 2.0]), X.astype("f"), Y.astype("f"), 0.1)
    assert {leaf.dtype for leaf in jax.tree.leaves(model.sample_paths(2, features=8).prior)} == {
        np.dtype("f")
    }


def test_a_kernel_without_a_spectrum_points_to_sample():
    own = jk.kernel(lambda x, y: jnp.exp(-jnp.sum((x - y) ** 2)))
    with pytest.raises(jk.InputError, match=r"model\.sample draws"):
        jk.ridge(own, X, Y, 0.1).sample_paths(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "rows", "penalty"),
    [
        (jk.matern(0.5), 500, 1e-4),
        (jk.matern(2.5, 3.0), 10, 1e-12),
        (jk.gaussian(0.3) + 1e-3 * jk.oscillator(0.5, 3.0) * jk.periodic(0.7), 50, 1e-8),
        (jk.rational_quadratic(), 10, 1e-8),
        (jk.periodic(1.0, 0.7), 15, 1e-8),
        (jk.sobolev(2), 50, 1e-8),
    ],
    ids=str,
)
def test_among_dense_data_paths_have_the_posteriors_variance(k, rows, penalty, rng):
    model, z = jk.ridge(k, np.linspace(0, 1, rows), np.zeros(rows), penalty), rng.uniform(0, 1, 16)
    ratios = np.var(jax.vmap(model.sample_paths(2000))(z), axis=1) / model.variance(z)
    assert np.all((ratios > 0.8) & (ratios < 1.25))
