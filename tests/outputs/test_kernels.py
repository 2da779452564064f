"""Matrix kernels, invariant kernels and their Gram matrices, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxkern as jk
from jaxkern._kernel import tiles
from jaxkern._measurements.evaluation import entries
from jaxkern._runtime.device import Device, imitating
from jaxkern.features._explicit import Expansion
from jaxkern.outputs import coregional, curl_free, divergence_free, independent, transform

X = np.random.default_rng(0).uniform(-1, 1, (5, 2))


def gaussian(X, Z):
    """The values, the gradients in y, and the mixed second derivatives."""
    r = X[:, None] - Z[None]
    k = np.exp(-np.sum(r**2, axis=2) / 2)
    mixed = np.eye(X.shape[1]) - r[..., :, None] * r[..., None, :]
    return k, r * k[..., None], mixed * k[..., None, None]


def flat(blocks):
    return np.hstack(np.hstack(blocks))


def with_gradient(u, x):
    return jnp.append(u(x), jax.grad(u)(x))


def values_and_gradients(X, Z):
    k, slope, mixed = gaussian(X, Z)
    return flat(np.block([[k[..., None, None], slope[:, :, None]], [-slope[..., None], mixed]]))


def test_each_kernel_is_its_formula():
    k, _, mixed = gaussian(X, X)
    W, v = np.array([[1.0], [-2.0]]), np.array([0.3, 0.1])
    shared = jk.with_parameters(coregional(jk.gaussian(), 2), {"factor": W, "diagonal": v})
    trace = np.trace(mixed, axis1=2, axis2=3)[..., None, None] * np.eye(2)
    nested = np.kron(X @ X.T, np.diag([1, 0, 0])) + np.kron(k, np.pad(shared.matrix, (1, 0)))
    for kernel, truth in (
        (shared, np.kron(k, W @ W.T + np.diag(v))),
        (independent(jk.linear(), shared), nested),
        (curl_free(jk.gaussian()), flat(mixed)),
        (divergence_free(jk.gaussian()), flat(trace - mixed)),
        (transform(jk.gaussian(), with_gradient), values_and_gradients(X, X)),
        (transform(shared, lambda u, x: u(x)[0] + u(x)[1]), k * 1.4),
        (jk.select(jk.linear(), 0) * shared, np.kron(k * X[:, :1] * X[:, 0], shared.matrix)),
    ):
        np.testing.assert_allclose(jk.gram(kernel, X), truth, atol=1e-13)


@given(st.integers(1, 9), st.integers(1, 9))
def test_coregional_starts_at_full_rank(count, rank):
    k = coregional(jk.gaussian(), count := max(count, rank), rank=rank)
    assert np.linalg.matrix_rank(k.factor) == rank and k.factor.shape == (count, rank)
    np.testing.assert_allclose(np.sum(np.square(k.factor), axis=1) + k.diagonal, 1)


def test_fields_have_no_curl_or_no_divergence_in_three_dimensions(rng):
    points, a, x = rng.normal(size=(4, 3)), rng.normal(size=(4, 3)), rng.normal(size=3)
    k = jk.matern(2.5, [1.0, 2.0, 0.7])
    slopes = jax.jacfwd(jk.Function(curl_free(k), points, a))(x)
    assert np.abs(slopes - slopes.T).max() < 1e-13 < abs(np.trace(slopes))
    slopes = jax.jacfwd(jk.Function(divergence_free(k), points, a))(x)
    assert abs(np.trace(slopes)) < 1e-13 < np.abs(slopes - slopes.T).max()


def test_invariant_is_the_double_mean():
    turns = [np.linalg.matrix_power([[0, -1], [1, 0]], power) for power in range(4)]
    k = jk.invariant(jk.gaussian(), [lambda x, turn=turn: turn @ x for turn in turns])
    truth = np.mean([gaussian(X @ g.T, X @ h.T)[0] for g in turns for h in turns], axis=0)
    np.testing.assert_allclose(jk.gram(k, X, X @ turns[1]), truth, atol=1e-14)


def test_explicit_features_give_the_kernel():
    base = jk.polynomial(2)
    even = jk.invariant(base, [jnp.asarray, jnp.negative])
    k = coregional(even, 2) * jk.linear() + divergence_free(base) + independent(base, even) ** 2
    features = jax.jit(jax.vmap(Expansion(np.dtype(float)).features(k)))(X).reshape(10, -1)
    np.testing.assert_allclose(features @ features.T, jk.gram(k, X), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("device", [Device("cpu", 8e9), Device("gpu", 2e7)], ids=["cpu", "gpu"])
def test_tiles_that_cut_through_sites_and_kinds(device, rng):
    points, v = rng.normal(size=(301, 2)), rng.normal(size=920)
    rows = jk.stack(points[:17], jk.at(points, with_gradient))
    order = np.r_[3 * np.arange(17), np.arange(903)]
    truth = values_and_gradients(points, points)[np.ix_(order, order)]
    with imitating(device):
        np.testing.assert_allclose(jk.gram(jk.gaussian(), rows), truth, atol=1e-13)
        np.testing.assert_allclose(jk.matvec(jk.gaussian(), rows, rows, v), truth @ v, atol=1e-11)


def test_rows_in_any_order_and_under_integrals():
    k, picked = curl_free(jk.gaussian()), np.array([7, 0, 3, 3])
    truth, rows = flat(gaussian(X, X)[2]), jk.at(X, lambda u, x: u(x)[::-1])
    np.testing.assert_allclose(jk.gram(k, rows[picked], X), truth[picked ^ 1], atol=1e-14)
    np.testing.assert_allclose(jk.gram(k, X, jk.at(X)[3:]), truth[:, 6:], atol=1e-14)
    mean = jk.integral(jk.measures.empirical(X))
    np.testing.assert_allclose(jk.gram(k, mean, X), truth.reshape(5, 2, 10).mean(0), atol=1e-14)


def test_a_block_is_computed_once():
    """The work for each entry of a gradient's Gram matrix does not grow with the columns."""

    def flops_per_entry(columns):
        rows = jk.at(np.zeros((8, columns)), lambda u, x: jax.grad(u)(x))
        block = lambda rows: entries(jk.gaussian(), rows, rows, np.dtype(float))
        whole = jax.jit(lambda rows: tiles.assemble(block(rows), len(rows), len(rows)))
        return whole.lower(rows).cost_analysis()["flops"] / len(rows) ** 2

    assert flops_per_entry(32) < flops_per_entry(8) < 50


def test_each_output_needs_only_its_own_derivatives():
    k = independent(jk.gaussian(), jk.matern(0.5))
    of_output = lambda output: jk.at(X, lambda u, x: jax.jacfwd(u)(x)[output, 0] + u(x)[1])
    np.testing.assert_allclose(jk.diagonal(k, of_output(0)), 2)
    with pytest.raises(jk.InputError, match="too rough"):
        jk.diagonal(k, of_output(1))


TWO = coregional(jk.gaussian(), 2)
SLOPES = lambda u, x: jax.jacfwd(u)(x)
REFUSED = {
    "adds only to another": lambda: TWO + 1.0,
    "have 2 and 3 outputs": lambda: jk.gram(TWO + coregional(jk.linear(), 3), X),
    "rank must be at most": lambda: coregional(jk.gaussian(), 2, rank=3),
    "coregional needs a kernel with one output": lambda: coregional(TWO, 2),
    "normalize needs a kernel with one output": lambda: jk.normalize(TWO),
    "squared_mmd needs a kernel with one output": lambda: jk.rkhs.squared_mmd(TWO, X, X),
    "fourier needs a kernel with one output": lambda: jk.features.fourier(TWO, 4, 2),
    "too rough": lambda: curl_free(jk.matern(0.5))(X[0], X[1]),
    "order 1, but curl_free": lambda: jk.gram(curl_free(jk.matern(1.5)), jk.at(X, SLOPES)),
    "not linear": lambda: jk.gram(transform(jk.gaussian(), lambda u, x: u(x) ** 2), X),
    "2 columns or more": lambda: jk.gram(divergence_free(jk.gaussian()), X[:, 0]),
    "use a matrix kernel": lambda: jk.gram(jk.gaussian(), jk.at(X, lambda u, x: u(x)[0])),
    "is a vector of 2": lambda: jk.gram(TWO, jk.at(X, with_gradient)),
    "Pick the points before": lambda: jk.gram(TWO, jk.at(X, SLOPES)[:3]),
    r"must have shape \(5, 2\)": lambda: jk.Function(TWO, X, np.ones(5)),
    "one or more functions": lambda: jk.invariant(jk.gaussian(), jnp.negative),
    "one shape": lambda: jk.gram(jk.invariant(jk.gaussian(), [jnp.asarray, jnp.sum]), X),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(jk.InputError, match=message):
        REFUSED[message]()
