"""The oscillator against its formula in mpmath, and against its spectrum."""

import jax
import mpmath
import numpy as np
import pytest
import scipy.integrate

import jaxkern as jk
from tests.truth import close

LAGS = np.array([0, 1e-9, 1e-3, 0.3, 1.0, 2.5, 11.3, 700.0])


def formula(lag, period, quality):
    phase = 2 * mpmath.pi * lag / period
    eta = mpmath.sqrt(mpmath.mpc(1 - 1 / (4 * quality**2)))
    wave = mpmath.cos(eta * phase) + phase * mpmath.sinc(eta * phase) / (2 * quality)
    return (mpmath.exp(-phase / (2 * quality)) * wave).real


@jax.jit
def values_and_gradients(period, quality):
    row = lambda period, quality: jk.gram(jk.oscillator(period, quality), LAGS[:1], -LAGS)[0]
    return row(period, quality), jax.jacrev(row, (0, 1))(period, quality)


@pytest.mark.parametrize("quality", [1e-3, 0.3, 0.5 - 1e-9, 0.5, 0.5 + 1e-9, 0.51, 3.0, 1e4])
def test_values_and_gradients_through_critical_damping(quality):
    values, gradients = values_and_gradients(2.0, quality)
    with mpmath.workdps(40):
        at = 2, mpmath.mpf(quality)
        for found, order in zip((values, *gradients), [(0, 0), (1, 0), (0, 1)], strict=True):
            truth = lambda lag: mpmath.diff(lambda *p: formula(lag, *p), at, order)  # noqa: B023
            close(found, [float(truth(lag)) for lag in LAGS], 1e-10)


def test_it_has_one_derivative_and_one_column():
    k = jk.oscillator(2.0, 3.0)
    close(jax.jit(jax.grad(jax.grad(k), 1))(0.4, 0.4), np.pi**2)
    with pytest.raises(jk.InputError, match="too rough"):
        jk.gram(k, jk.at([0.0], lambda u, x: jax.grad(jax.grad(u))(x)))
    with pytest.raises(jk.InputError, match="2 columns"):
        jk.gram(k, np.ones((3, 2)))


@pytest.mark.parametrize("quality", [0.2, 3.0])
def test_spectrum_and_fourier_features(quality):
    k, omega = jk.oscillator(2.0, quality), np.linspace(0, 400, 40_001)
    density = np.asarray(jk.features.spectral_density(k, omega[:, None]))
    transform = 2 * scipy.integrate.simpson(density * np.cos(np.outer(LAGS[:6], omega)), x=omega)
    close(transform, expected := jk.gram(k, LAGS[:6])[0], 1e-5)
    phi = jk.features.fourier(k, 40_000, 1)
    close(jk.gram(jk.from_features(phi), LAGS[:6])[0], expected, 0.03)
