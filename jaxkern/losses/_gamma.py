"""Positive numbers whose noise is in proportion to their size."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._parameters.parameter import positive_number
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Compound
from jaxkern.losses._log_link import LogLink
from jaxkern.losses._predictive import Predictive, smooth_quantile
from jaxkern.losses._quadrature import beyond_log_ratio, stirling_rest


class Gamma(LogLink):
    """A row of weight w is the mean of w observations, so its shape is w times as large."""

    shape: Any

    printed_name = "gamma"
    _domain = "positive numbers"

    def _deviance(self, f: Table, y: Table, precision: Column) -> Table:
        return self.shape * precision * (jnp.expm1(offset := jnp.log(y) - f) - offset)

    def _information(self, y: Table, precision: Column) -> Table:
        return self.shape * precision

    def _dispersed_share(self, y: Table, precision: Column) -> Any:
        return 1.0

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        return stirling_rest(shape := self.shape * precision) - jnp.log(shape) + jnp.log(y)

    def latent(self, y: Table) -> Table:
        return jnp.log(y)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return y <= 0

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return LogNormalGamma(self, mean, variance, penalty)


class LogNormalGamma(Compound):
    """eᶠ times a gamma variable of mean 1, where f is normal."""

    def _moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self._location + self._spread / 2)
        relative = jnp.broadcast_to(self._noise, mean.shape) / self._loss.shape
        return mean, (jnp.expm1(self._spread) + relative * jnp.exp(self._spread)) * mean**2

    def _quantile(self, tail: Array, side: Array) -> Array:
        def one(mean: Array, variance: Array, noise: Array) -> Array:
            shape, deviation = self._loss.shape / noise, safe_sqrt(variance)
            unit = side * jnp.sqrt(variance + 1 / shape)
            beyond = lambda u: beyond_log_ratio(shape, 1e12, unit * u, deviation, side)
            return jnp.exp(mean + unit * smooth_quantile(beyond, tail))

        return self._each(one)


def gamma(shape: Any = 1.0) -> Loss:
    """The loss for positive numbers of mean eᶠ and variance e²ᶠ/`shape`, such as costs or waits.

    `learn` learns the shape, unless it is `jk.fixed`. A row of weight w is the mean of w numbers.

    >>> X, y = [0, 1, 2], [0.5, 1.5, 7.0]
    >>> model = jk.ridge(jk.constant(), X, y, 1.0, loss=jk.losses.gamma(), trend=0)
    >>> round(float(np.exp(model(1.0))), 2)
    3.0
    """
    return Gamma(positive_number(shape, "shape"))
