"""Trends and polyharmonic splines, against the bordered system and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import PolynomialFeatures

import jaxkern as jk

_RNG = np.random.default_rng(0)
X, NEW = _RNG.normal(size=(25, 2)) * [1, 2] + [3, -5], _RNG.normal(size=(4, 2)) + np.array([3, -5])
Y = np.column_stack([np.sin(X[:, 0]) + X[:, 1] ** 2, X.prod(1)]) + _RNG.normal(size=(25, 2)) / 9
WEIGHTS, K = np.resize([1.0, 2.0, 0.0, 0.5], 25), 2.0 * jk.matern(2.5, 1.5)
BASIS = PolynomialFeatures(2).fit(X).transform
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


def bordered(k, rows):
    """The solution, the mean, the covariance at NEW, and the restricted likelihood."""
    rows = rows[WEIGHTS[rows] > 0]
    A, H = jk.gram(k, X[rows]) + np.diag(0.1 / WEIGHTS[rows]), BASIS(X[rows])
    matrix = np.block([[A, H], [H.T, np.zeros((6, 6))]])
    solution = np.linalg.solve(matrix, np.vstack([Y[rows], np.zeros((6, 2))]))
    cross = lambda Z: np.hstack([jk.gram(k, Z, X[rows]), BASIS(Z)])
    covariance = jk.gram(k, NEW) - cross(NEW) @ np.linalg.solve(matrix, cross(NEW).T)
    value = np.sum(Y[rows] * solution[:-6]) / 2 + np.linalg.slogdet(matrix)[1]
    return (
        solution,
        lambda Z: cross(Z) @ solution,
        covariance,
        value + (len(rows) - 6) * np.log(2 * np.pi),
    )


@pytest.mark.halved
@pytest.mark.parametrize(
    ("k", "solver"),
    [
        (K, None),
        (0.3 * jk.polyharmonic(4) + K, None),
        slow(K, jk.solvers.Nystrom(X)),
        slow(jk.polynomial(3), jk.solvers.Primal()),
        slow(jk.polyharmonic(2), jk.solvers.ConjugateGradient()),
        slow(jk.polyharmonic(1), jk.solvers.Eigen()),
    ],
    ids=str,
)
def test_model_is_that_of_the_bordered_system(k, solver):
    solution, mean, covariance, value = bordered(k, np.arange(25))
    options = {"weights": WEIGHTS, "solver": solver, "trend": 2}
    model = jk.ridge(k, X, Y, 0.1, **options)
    np.testing.assert_allclose(model.predict(NEW), mean(NEW), rtol=1e-6)
    np.testing.assert_allclose(model.trend_weights, solution[-6:], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(model.covariance(NEW)[..., 1], covariance, atol=1e-6)
    np.testing.assert_allclose(model.variance(NEW)[:, 0], np.diag(covariance), atol=1e-6)
    whole = model.function(NEW[0]) + BASIS(NEW)[0] @ model.trend_weights
    np.testing.assert_allclose(whole, mean(NEW)[0], rtol=1e-6)
    found = jk.objectives.negative_log_likelihood(k, X, Y, 0.1, **options)
    np.testing.assert_allclose(found, value, rtol=1e-7)

    first = jk.ridge(k, X[:20], Y[:20], 0.1, **options | {"weights": WEIGHTS[:20]})
    for start in [first, first.reserve(30)] if first.report.exact else [first]:
        grown = start.update(X[20:], Y[20:], weights=WEIGHTS[20:])
        np.testing.assert_allclose(grown.predict(NEW), mean(NEW), rtol=1e-6)
        np.testing.assert_allclose(grown.variance(NEW)[:, 0], np.diag(covariance), atol=1e-6)


def test_leave_one_out_refits_the_trend():
    rows = np.arange(25)
    errors = [Y[i] - bordered(K, rows[rows != i])[1](X[i, None])[0] for i in rows]
    expected = np.sum(WEIGHTS[:, None] * np.square(errors)) / 2 / np.sum(WEIGHTS > 0)
    phi = lambda x: jnp.array([x[0] * x[1], x[0] ** 2, x[1] ** 2, x[0], x[1] - 7, 3])
    found = jk.objectives.leave_one_out(K, X, Y, 0.1, weights=WEIGHTS, trend=phi)
    np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("k", [K, jk.polynomial(3)], ids=str)
def test_samples_and_paths_carry_the_uncertainty_of_the_weights(k):
    model, far = jk.ridge(k, X, Y, 0.1, weights=WEIGHTS, trend=2), 2 * NEW
    for draws in model.sample(far, 4000), jax.vmap(model.sample_paths(4000), out_axes=1)(far):
        deviation = np.sqrt(model.variance(far))
        np.testing.assert_allclose((draws.mean(0) - model.predict(far)) / deviation, 0, atol=0.07)
        np.testing.assert_allclose(draws.std(0), deviation, rtol=0.06)


@pytest.mark.parametrize(
    ("order", "name"),
    [(2, "thin_plate_spline"), slow(1, "linear"), slow(3, "cubic"), slow(5, "quintic")],
)
@given(st.integers(0, 1000), st.sampled_from([0.0, 0.3]), st.sampled_from([1e-3, 1.0, 1e4]))
def test_polyharmonic_is_scipys(order, name, seed, penalty, unit):
    x = unit * (np.random.default_rng(seed).normal(size=(25, 2)) + 20)
    options = {"kernel": name, "degree": order // 2, "smoothing": penalty * unit**order}
    peer = scipy.interpolate.RBFInterpolator(x, Y, **options)
    model = jk.ridge(jk.polyharmonic(order), x, Y, options["smoothing"], trend=order // 2)
    new = (x[:4] + x[4:8]) / 2
    np.testing.assert_allclose(model.predict(new), peer(new), rtol=1e-5, atol=1e-4)


def test_gradient_matches_finite_differences():
    @jax.jit
    @jax.value_and_grad
    def value(p):
        k, x = p * jk.polyharmonic(3), X + p * np.cos(X)
        likelihood = jk.objectives.negative_log_likelihood(k, x, Y, 0.1, trend=1)
        return likelihood + jk.ridge(k, x, Y, 0.1, trend=1).trend_weights.sum()

    expected = (value(0.5 + 1e-5)[0] - value(0.5 - 1e-5)[0]) / 2e-5
    np.testing.assert_allclose(value(0.5)[1], expected, rtol=1e-6)


def test_offsets_cost_no_digits_in_float32():
    years = np.arange(1990, 2020, 0.5, dtype=np.float32)
    y = 5000 + 3 * (years - 2000) + np.sin(years)
    narrow = jk.ridge(jk.gaussian(), years, y, 0.01, trend=2)
    wide = jk.ridge(jk.gaussian(), years.astype(float), y, 0.01, trend=2)
    assert narrow.predict(years).dtype == np.float32
    np.testing.assert_allclose(narrow.predict(years + 1), wide.predict(years + 1), atol=5e-3)


def test_learn_finds_the_noise_beside_a_steep_trend(rng):
    x = rng.uniform(0, 10, 60)
    y = 1e6 + 1e3 * x + np.sin(x) + 0.1 * rng.normal(size=60)
    model = jk.learn(1.0 * jk.gaussian(), x, y, trend=1)
    assert 0.07 < model.penalty**0.5 < 0.13 and abs(model.trend_weights[1] - 1e3) < 0.5
    assert "trend: 1" in repr(model)


@pytest.mark.parametrize(
    ("k", "x", "trend", "message"),
    [
        (jk.polyharmonic(2), X, None, "Pass trend=1"),
        (2.0 * jk.polyharmonic(5) + K, X, 1, "Pass trend=2"),
        (jk.polyharmonic(1) * K, X, 1, "may only be scaled"),
        (K, X, 6, "28 weights, but X has only 25"),
        (K, X[:, [0, 0]], 1, "linearly dependent"),
        (K, X, -1, "whole number"),
        (K, X, True, "trend is a degree"),
    ],
)
def test_bad_trends(k, x, trend, message):
    with pytest.raises(jk.InputError, match=message):
        jk.ridge(k, x, Y, 0.1, trend=trend)
