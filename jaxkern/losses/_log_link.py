"""What the likelihoods share whose mean is eᶠ."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array

from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.losses._base import Column, Table
from jaxkern.losses._likelihood import Compound, Likelihood
from jaxkern.losses._predictive import least_count
from jaxkern.losses._quadrature import beyond_log_ratio


class LogLink(Likelihood):
    """Its `value` is 0 at f = log y, since the terms of the density cancel for a large y."""

    @abc.abstractmethod
    def _deviance(self, f: Table, y: Table, precision: Column) -> Table: ...

    @abc.abstractmethod
    def _information(self, y: Table, precision: Column) -> Table:
        """About the curvature at f = log y."""

    @abc.abstractmethod
    def _dispersed_share(self, y: Table, precision: Column) -> Any:
        """The share of the variance at f = log y that grows as the square of the mean."""

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        """Smoothed, it is least squares on the logarithms: the usual start of a log-linear fit."""
        start = self._information(y, precision) * (f - self.latent(y)) ** 2 / 2
        exact = self._deviance(jnp.where(smoothing > 0, self.latent(y), f), y, precision)
        return jnp.where(smoothing > 0, start, exact)

    def averaged(
        self, fn: Callable[..., Table], f: Table, y: Table, precision: Column, variances: Table
    ) -> Table:
        """Exact for Poisson and gamma, and between them the bound of Knowles and Minka (2011).

        The negative binomial's own mean would let a run of zeros keep so wide a normal
        distribution that its upper tail, which the true posterior lacks, sets the mean of eᶠ.
        """
        return fn(f + (0.5 - self._dispersed_share(y, precision)) * variances, y, precision)

    def smoothings(self, misfit: Array, precision: Array) -> tuple[Any, Any]:
        return 1.0, 1.0

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.exp(f)

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return np.asarray(np.log(np.where(average > 0, average, 0.5 / rows)))


class Counts(LogLink):
    """The count `precision * y` has mean μ = `precision * eᶠ` and variance μ + dispersion μ²."""

    may_diverge = True
    _domain = "counts or rates, which are not negative"

    def _information(self, y: Table, precision: Column) -> Table:
        return 1 / (1 / (precision * (y + 0.5)) + self._dispersion)

    def _dispersed_share(self, y: Table, precision: Column) -> Table:
        return 1 - 1 / (1 + self._dispersion * precision * y)

    @property
    @abc.abstractmethod
    def _dispersion(self) -> Any: ...

    def latent(self, y: Table) -> Table:
        return jnp.log(y + 0.5)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return y < 0

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> "LogNormalCounts":
        return LogNormalCounts(self, mean, variance, penalty)


class LogNormalCounts(Compound):
    """A count of mean eᶠ/φ, times φ, where f is normal."""

    def _moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self._location + self._spread / 2)
        excess = jnp.expm1(self._spread) + self._loss._dispersion * jnp.exp(self._spread)
        return mean, jnp.broadcast_to(self._noise, mean.shape) * mean + excess * mean**2

    def _quantile(self, tail: Array, side: Array) -> Array:
        # A count is over c if a gamma variable of shape c + 1 is below its rate, which is the mean
        # times a gamma variable of shape 1/dispersion.
        dispersion = jnp.maximum(self._loss._dispersion, 1e-12).astype(tail.dtype)

        def one(mean: Array, variance: Array, noise: Array) -> Array:
            mean, deviation = mean - jnp.log(noise), safe_sqrt(variance)
            gap = lambda c: mean - jnp.log(c + 1)
            beyond = lambda c: beyond_log_ratio(c + 1, 1 / dispersion, gap(c), deviation, -side)
            z = 1 - ndtri(jnp.minimum(tail, 0.5) / 3)
            log_rate = mean + z * deviation + jnp.log1p(dispersion * z**2) + 2
            log_most = jnp.logaddexp(log_rate, 2 * jnp.log(2 * z))
            return noise * least_count(beyond, tail, side, log_most)

        return jax.lax.stop_gradient(self._each(one))
