"""Counts."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array

from jaxkern._runtime.arithmetic import logsumexp
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._predictive import Predictive, least_root
from jaxkern.losses._quadrature import log_gamma_rule, normal_rule, stirling_rest

_MOST_TERMS = 24


class Poisson(Loss):
    """The Poisson likelihood with the log link."""

    printed_name = "poisson"
    may_diverge = True
    _domain = "counts or rates, which are not negative"

    def formula(self, f: Table, y: Table) -> Table:
        return jnp.exp(f) - y * f

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        """Blurred, it is least squares on the logarithms: the usual start of a log-linear fit."""
        start = (y + 0.5) * (f - self.latent(y)) ** 2 / 2
        return precision * jnp.where(
            smoothing > 0, start, _deviance(jnp.where(smoothing > 0, 0, f), y)
        )

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        return stirling_rest(precision * y)

    def smoothings(self, misfit: Array, precision: Array) -> tuple[Any, Any]:
        return 1.0, 1.0

    def within_reach(self, y: Table, precision: Column, most: Column) -> Column:
        largest = jnp.max(y, axis=1, keepdims=True)
        is_past = precision * largest > most
        return jnp.where(is_past, most, precision) / jnp.where(is_past, largest, 1)

    def latent(self, y: Table) -> Table:
        return jnp.log(y + 0.5)

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.exp(f)

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return np.asarray(np.log(np.where(average > 0, average, 0.5 / rows)))

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return y < 0

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return PoissonLogNormal(self, mean, variance, penalty)


class PoissonLogNormal(Predictive):
    """A Poisson count of mean eᶠ/φ, times φ, where f is normal."""

    def _moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self._location + self._spread / 2)
        return mean, self._noise[None] * mean + jnp.expm1(self._spread) * mean**2

    def _quantile(self, level: Array) -> Array:
        def one(mean: Array, variance: Array, noise: Array) -> Array:
            mean, deviation = mean - jnp.log(noise), safe_sqrt(variance)
            # At this count both the rate and the noise are past their share of the upper tail.
            z = jnp.abs(ndtri((1 - level) / 2))
            log_most = jnp.logaddexp(mean + z * deviation + 1, jnp.log(4 + 4 * z**2))
            count = lambda log_size: jnp.floor(jnp.exp(log_size)) - 1
            excess = lambda log_size: _cdf(count(log_size), mean, deviation) - level
            has_gap = lambda low, high: count(high) > count(low) + 1
            below_zero = jnp.full_like(mean, -0.1)
            return noise * count(least_root(excess, below_zero, log_most, has_gap))

        return jax.lax.stop_gradient(self._each(one))

    def _log_prob(self, y: Array) -> Array:
        def one(mean: Array, variance: Array, noise: Array, y: Array) -> Array:
            return _log_mass(y / noise, mean - jnp.log(noise), variance)

        return self._each(one, y)


def _deviance(f: Array, y: Array) -> Array:
    """eᶠ − y f less its least value. The two terms alone would cancel at large counts."""
    is_zero = y == 0
    offset = f - jnp.log(jnp.where(is_zero, 1, y))
    return jnp.where(is_zero, jnp.exp(offset) - y * f, y * (jnp.expm1(offset) - offset))


def _cdf(count: Array, mean: Array, deviation: Array) -> Array:
    """The chance that the rate is below a gamma variable of shape count + 1.

    The rule runs over the narrower of the two, in their logarithms.
    """
    shape = count + 1
    nodes, log_weights = log_gamma_rule(shape)
    below = ndtr((jnp.log(shape) + nodes - mean) / jnp.where(deviation > 0, deviation, 1))
    over_gamma = jnp.sum(jnp.exp(log_weights) * below)
    nodes, log_weights = normal_rule(mean.dtype)
    over_rate = jnp.sum(jnp.exp(log_weights) * _gamma_tail(shape, mean + deviation * nodes))
    return jnp.where(deviation**2 * shape < 0.25, over_rate, over_gamma)


def _gamma_tail(shape: Array, log_x: Array) -> Array:
    """The chance that a gamma variable of a whole shape exceeds x, to 1e-5.

    For a small shape it is a sum of Poisson's probabilities, and for a large one the first term of
    Temme (1979). JAX's `gammaincc` would iterate hundreds of times for each value.
    """
    x = jnp.exp(jnp.minimum(log_x, math.log(4 * _MOST_TERMS)))
    total = jnp.ones_like(x)
    for j in range(_MOST_TERMS - 1, 0, -1):
        total = 1 + jnp.where(j < shape, 1 / j, 0) * x * total

    t = jnp.minimum(log_x - jnp.log(shape), 10)
    eta = jnp.sign(t) * jnp.sqrt(2 * jnp.abs(jnp.expm1(t) - t))
    near_zero = -1 / 3 + eta / 12 - 2 * eta**2 / 135
    skew = jnp.where(jnp.abs(eta) < 0.2, near_zero, 1 / jnp.expm1(t) - 1 / eta)
    bump = jnp.exp(-shape * eta**2 / 2) * jax.lax.rsqrt(2 * math.pi * shape)
    large = ndtr(-eta * jnp.sqrt(shape)) + bump * skew
    return jnp.where(shape <= _MOST_TERMS, jnp.exp(-x) * total, large)


def _log_mass(count: Array, mean: Array, variance: Array) -> Array:
    """The integral over f, on nodes around the peak of its integrand."""
    deviation = safe_sqrt(variance)
    fixed, scale, seen = jax.lax.stop_gradient((mean, deviation, count))
    slope = lambda z: z + scale * (jnp.exp(fixed + scale * z) - seen)
    # The peak lies between the mean and the logarithm of the count.
    bound = jnp.where(scale > 0, (jnp.abs(jnp.log(seen + 0.5) - fixed) + 1) / scale, 0) + scale + 1
    peak = least_root(slope, -bound, bound)
    width = jax.lax.rsqrt(1 + scale**2 * jnp.exp(fixed + scale * peak))
    steps = jnp.linspace(-4, 4, 257, dtype=mean.dtype)  # A sinh reaches the long left tail.
    z, log_spacing = peak + width * jnp.sinh(steps), jnp.log(width * jnp.cosh(steps) / 32)
    log_rate = jnp.minimum(mean + deviation * z, 0.9 * math.log(jnp.finfo(mean.dtype).max))
    log_joint = -_deviance(log_rate, count) - (z**2 + math.log(2 * math.pi)) / 2
    return logsumexp(log_joint + log_spacing) - stirling_rest(count)


def poisson() -> Loss:
    """The loss for counts. The function f is the logarithm of the rate.

    Its value is (eᶠ − y f)/φ, where φ is the penalty. y may also be a rate, with the exposure as
    its weight.

    >>> X, y = [0, 1, 2], [4, 5, 6]
    >>> model = jk.ridge(jk.gaussian(), X, y, 1.0, loss=jk.losses.poisson(), trend=0)
    >>> [float(end[0]) for end in model.predictive([1.0]).interval(0.9)]
    [1.0, 11.0]
    """
    return Poisson()
