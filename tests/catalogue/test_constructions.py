"""Kernels from features, spectra and Hilbert spaces, and the Sobolev kernels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import jaxkern as jk
from jaxkern._catalogue import featured
from jaxkern.measures import lebesgue
from tests.contract.theory import Bump

X = np.array([0.0, 0.15, 0.6, 1.0])
T = np.abs(X[:, None] - X)


def test_center_is_double_centring():
    H = np.eye(4) - 1 / 4
    k = jk.center(jk.gaussian(), jk.measures.Measure(X, [2, 2, 2, 2]))
    assert_allclose(jk.gram(k, X[:, None]), H @ np.exp(-(T**2) / 2) @ H, atol=1e-14)


def test_features_by_tile_when_too_many_to_keep(monkeypatch):
    monkeypatch.setattr(featured, "_MOST_NUMBERS_KEPT", 1)
    k = jk.from_features(lambda x: [jnp.exp(1j * x), x])
    assert_allclose(jk.gram(k, X), np.cos(T) + np.outer(X, X), atol=1e-14)


def test_integral_and_spectrum_give_the_gaussian():
    waves = jk.from_integral(lambda x, w: jnp.exp(1j * x * w), jk.measures.normal(0, 1, 20))
    assert_allclose(jk.gram(waves, X), np.exp(-(T**2) / 2), atol=1e-13)
    bump = jk.from_spectrum(Bump(jnp.ones(())), lebesgue(-7, 7, 60))
    assert_allclose(jk.gram(bump, X + 1e9), np.pi**0.5 * np.exp(-(T**2) / 4), atol=1e-7)


def test_hilbert_space_of_polynomials_has_the_legendre_kernel():
    rule = lebesgue(-1, 1, 5)
    inner = lambda f, g: rule.weights @ jax.vmap(lambda x: f(x) * g(x))(rule.nodes)
    k = jk.from_hilbert_space(lambda x: x ** jnp.arange(4), inner)
    legendre = np.array([special.eval_legendre(j, X) * (j + 0.5) ** 0.5 for j in range(4)])
    assert_allclose(jk.gram(k, X), legendre.T @ legendre, atol=1e-12)


def test_sobolev_closed_forms():
    second = np.exp(-(3**0.5) * T / 2) * np.sin(T / 2 + np.pi / 6) / 3**0.5
    unit = np.cosh(np.minimum.outer(X, X)) * np.cosh(1 - np.maximum.outer(X, X)) / np.sinh(1)
    assert_allclose(jk.gram(jk.sobolev(2), X), second, atol=1e-14)
    assert_allclose(jk.gram(jk.sobolev(1, interval=(0, 1)), X), unit, atol=1e-14)
    assert_allclose(jk.gram(jk.bessel_potential(1, 1), X), np.exp(-T) / 2, atol=1e-14)


def derivatives(f, order):
    """x ↦ f(x), f′(x), … up to `order`."""
    if not order:
        return lambda x: f(x)[None]
    lower = derivatives(f, order - 1)

    def values(x):
        own, slopes = jax.jvp(lower, (x,), (1.0,))
        return jnp.append(own, slopes[-1])

    return values


@pytest.mark.parametrize("interval", [None, (-0.5, 1.0)])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_sobolev_reproduces(order, interval):
    k, (low, high) = jk.sobolev(order, interval=interval), interval or (-9, 9)
    sections = jax.jit(jax.vmap(lambda x, y: derivatives(lambda x: k(x, y), order)(x), (0, None)))
    nodes, weights = special.roots_legendre(60)
    for y in -0.5, 0.3, 0.9:
        halves = np.array([[y - low], [high - y]]) / 2
        x = (np.array([[low], [y]]) + halves * (nodes + 1)).ravel()
        # The derivatives of exp(−(x − 0.2)²) are Hermite functions.
        f = [special.eval_hermite(j, 0.2 - x) * np.exp(-((x - 0.2) ** 2)) for j in range(order + 1)]
        product = (halves * weights).ravel() @ np.sum(np.array(f).T * sections(x, y), axis=1)
        assert product == pytest.approx(np.exp(-((y - 0.2) ** 2)), abs=1e-11)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_sobolev_interpolation_rate(order):
    k, grid, errors = jk.sobolev(order, interval=(0, 1)), np.linspace(0, 1, 301), []
    for cells in 6, 12:
        nodes = np.linspace(0, 1, cells + 1)
        K = np.asarray(jk.gram(k, grid))[:, :: 300 // cells]
        fitted = K @ np.linalg.solve(K[:: 300 // cells], np.exp(np.sin(3 * nodes)))
        errors.append(np.sqrt(np.mean((fitted - np.exp(np.sin(3 * grid))) ** 2)))
    assert np.log2(errors[0] / errors[1]) >= order


def test_sobolev_derivatives_at_equal_points():
    """They are the even moments of the spectrum."""
    derivative = k = jk.sobolev(3)
    assert k.highest_derivative == 2
    for power in 2, 4:
        derivative = jax.grad(jax.grad(derivative, 0), 1)
        moment = lambda w: w**power / (1 + w**2 + w**4 + w**6) / np.pi  # noqa: B023
        assert jax.jit(derivative)(0.3, 0.3) == pytest.approx(integrate.quad(moment, 0, np.inf)[0])


def test_bessel_potential_against_scipy():
    s, d, t = 2.3, 2, np.array([0.1, 1.0, 5.0])
    nu = s - d / 2
    expected = 2 ** (1 - s) * t**nu * special.kv(nu, t) / ((2 * np.pi) ** (d / 2) * math.gamma(s))
    found = jk.gram(jk.bessel_potential(s, d), np.outer(t, [0.6, 0.8]), np.zeros((1, 2)))
    assert_allclose(found[:, 0], expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jk.from_spectrum(jnp.sin, lebesgue(-1, 1, 4)), "Bochner"),
        (lambda: jk.from_spectrum(jnp.exp, lebesgue(-1, 1, 4))([0, 0], [1, 1]), "dimension"),
        (lambda: jk.from_hilbert_space(lambda x: [x, x], lambda f, g: f(1.0) * g(1.0)), "depend"),
        (lambda: jk.gram(jk.sobolev(1, interval=(0, 1)), [0.5, 1.5]), "Row 1 of X"),
        (lambda: jk.sobolev(1)([0, 0], [1, 1]), "1 column"),
        (lambda: jk.sobolev(1, interval=(1, 0)), "low < high"),
        (lambda: jk.bessel_potential(1, 2), "no kernel"),
        (lambda: jk.bessel_potential(2, 2)(0.0, 1.0), "dimension 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()
