"""The values of `nngp` and `ntk`, against quadrature, sampled networks and exact arithmetic."""

import itertools

import hypothesis
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import strategies as st

import jaxkern as jk
from jaxkern.neural import (
    activation,
    conv,
    dense,
    erf,
    flatten,
    global_pool,
    nngp,
    ntk,
    pool,
    relu,
    residual,
)
from tests.neural.finite import sampled_kernels
from tests.truth import close

slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


def normal_mean(f, covariance):
    """E f(u)f(v) in polar coordinates, cut where u or v changes its sign."""
    (a, _), (b, c) = np.linalg.cholesky(covariance)
    zeros = np.sort(np.mod([np.pi / 2, np.arctan2(-b, c)], np.pi))
    edges = [*zeros, *(zeros + np.pi), zeros[0] + 2 * np.pi]
    t, w = (np.array(np.polynomial.legendre.leggauss(80)) + np.array([[1], [0]])) / 2
    r, total = 10 * t[:, None], 0
    for low, high in itertools.pairwise(edges):
        x, y = r * np.cos(low + (high - low) * t), r * np.sin(low + (high - low) * t)
        density = r * np.exp(-(r**2) / 2) / (2 * np.pi)
        total += 10 * (high - low) * w @ (f(a * x) * f(b * x + c * y) * density) @ w
    return total


def leaky(u):
    return jnp.where(u > 0, u, 0.1 * u) + 1


FORMS = {
    "relu": (relu(), lambda u: u * (u > 0), lambda u: 1.0 * (u > 0)),
    "erf": (erf(), scipy.special.erf, lambda u: 2 / np.pi**0.5 * np.exp(-(u**2))),
    "tanh": (activation(jnp.tanh), np.tanh, lambda u: np.cosh(u) ** -2),
    "leaky": (
        activation(leaky),
        lambda u: np.maximum(u, u / 10) + 1,
        lambda u: 0.1 + 0.9 * (u > 0),
    ),
}
coordinates = st.floats(-1.2, 1.2)


@jax.jit
def both(layers, x, z):
    return jnp.stack([nngp(*layers)(x, z), ntk(*layers)(x, z)])


@pytest.mark.parametrize("name", ["relu", "erf", slow("tanh"), "leaky"])
@hypothesis.given(st.tuples(*[coordinates] * 4), st.floats(0.5, 1.1), st.floats(0.05, 0.5))
def test_a_layer_agrees_with_quadrature(name, numbers, weight_std, bias_std):
    layer, phi, slope = FORMS[name]
    X = np.reshape(numbers, (2, 2))
    first = weight_std**2 * X @ X.T / 2 + bias_std**2
    hypothesis.assume(np.linalg.det(first) > 1e-6)
    second = 4 * normal_mean(phi, first) + 0.25
    expected = [second, second + 4 * first[0, 1] * normal_mean(slope, first)]
    close(both((dense(weight_std, bias_std), layer, dense(2, 0.5)), *X), expected, 1e-8)


NETWORKS = {
    "dense": ((3,), dense(1.5, 0.4), relu(), dense(1.2, 0.2), erf()),
    "activation": ((3,), dense(1.5, 0.4), activation(jax.nn.gelu), dense(), activation(leaky)),
    "residual": ((3,), dense(1.5), residual(relu(), dense(1.3, 0.3)), relu()),
    "nested": ((3,), dense(), erf(), residual(dense(), residual(relu(), dense()))),
    "conv": ((3, 4, 2), conv((2, 3), 1.5, 0.2), relu(), conv(3, 1.5), relu(), flatten()),
    "channels": ((3, 20), dense(1.5), relu(), conv(5, 2.0), global_pool()),
    "pool": ((4, 2, 1), conv(3, 2.0), pool((2, 1)), relu(), conv(2, 2.0), relu(), flatten()),
    "global pool": ((4, 2), conv(2, 1.5), residual(relu(), conv(3)), global_pool(), relu()),
}


@pytest.mark.parametrize("name", [n if n == "global pool" else slow(n) for n in NETWORKS])
def test_the_kernels_are_means_over_sampled_networks(name, rng):
    (shape, *layers), (count, width) = NETWORKS[name], (500, 128)
    layers, X = (*layers, dense(1.1, 0.1)), rng.normal(0.3, 1, (3, *shape))
    samples = np.array(list(sampled_kernels(layers, X, rng, count, width)))
    limits = np.stack(jax.jit(lambda: [jk.gram(k(*layers), X) for k in (nngp, ntk)])())
    errors = samples.std(axis=0) / count**0.5
    assert (errors < 0.02 * limits.max(axis=(1, 2), keepdims=True)).all()
    assert (np.abs(samples.mean(axis=0) - limits) < 4 * errors).all()


def exact_ntk(x, z, depth):
    """The textbook formula for layers of `dense(1.5, 0.25)` and `relu()`, in 40 digits."""
    with mpmath.workdps(40):
        a, b, c = (
            mpmath.fdot(u.tolist(), v.tolist()) / len(x) for u, v in [(x, x), (z, z), (x, z)]
        )
        tangent = 0
        for _ in range(depth):
            a, b, c = (2.25 * moment + 0.0625 for moment in (a, b, c))
            scale = mpmath.sqrt(a * b)
            rest = mpmath.pi - mpmath.acos(min(c / scale, 1))
            tangent = (c + 2.25 * tangent) * rest / (2 * mpmath.pi)
            a, b, c = a / 2, b / 2, (scale * mpmath.sin(rest) + rest * c) / (2 * mpmath.pi)
        return float(tangent)


@pytest.mark.optimized
@pytest.mark.parametrize("dtype", [np.float32, slow(np.float64)])
def test_near_points_lose_no_digits(dtype):
    X = (0.7 + np.array([0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, -0.7, -3]))[:, None].astype(dtype)
    expected = [[exact_ntk(x, z, 2) for z in X] for x in X]
    close(jk.gram(ntk(*[dense(1.5, 0.25), relu()] * 2), X), expected, 8 * np.finfo(dtype).eps)


@pytest.mark.optimized
@pytest.mark.parametrize(("columns", "depth"), [(3000, 1), slow(784, 30)])
def test_equal_wide_points_have_no_angle(columns, depth, rng):
    X = np.vstack([rng.random((20, columns)), np.linspace(0.1, 9, 20)[:, None].repeat(columns, 1)])
    X, k = X.astype(np.float32), ntk(*[dense(1.5, 0.25), relu()] * depth)
    found = np.diag(jk.gram(k, X, X[:35].copy()))
    np.testing.assert_allclose(found[::4], [exact_ntk(x, x, depth) for x in X[:35:4]], 1e-5)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("end", [flatten(), global_pool()], ids=repr)
def test_equal_images_have_no_angle(end, rng):
    X = rng.random((12, 12, 12, 3)) * (rng.random((12, 12, 12, 1)) < 0.3)
    k = ntk(*[conv(3, 1.5, 0.1), relu()] * 3, end, dense(), relu(), dense())
    close(jk.gram(k, X.astype(np.float32), X[:9].astype(np.float32)), jk.gram(k, X)[:, :9], 2e-5)


def test_opposite_and_parallel_points_on_a_line():
    x = np.array([-3, -0.1, 0, 0.3, 7], np.float32)
    close(jk.gram(ntk(dense(), relu(), dense()), x), np.maximum(np.outer(x, x), 0), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("fn", [jnp.tanh, jax.nn.gelu, jax.nn.elu, jax.nn.softplus, jnp.abs])
def test_quadrature_is_right_to_its_bound_or_refused(fn):
    slope = jax.jit(jnp.vectorize(jax.grad(fn)))
    for deviation in 0.01, 1, 2, 4, 8, 30:
        X = deviation * np.array([[1, 1], [1, 0.9]])
        try:
            found = jk.gram(ntk(dense(), activation(fn)), X)[0, 1]
        except jk.InputError:
            assert deviation > 2
        else:
            close(found, X[0] @ X[1] / 2 * normal_mean(slope, X @ X.T / 2), 1e-3)
