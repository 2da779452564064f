"""Noise with heavy tails."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array

from jaxkern._parameters.parameter import positive_number
from jaxkern._runtime.arithmetic import logsumexp
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Likelihood
from jaxkern.losses._predictive import Predictive, smooth_quantile
from jaxkern.losses._quadrature import log_gamma_rule, stirling_rest


class StudentT(Likelihood):
    """It is not convex, so Newton's method starts at a wide scale, where it nearly is."""

    df: Any
    printed_name = "student_t"
    has_scale = True
    is_plain = False

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        squared_scale = 1 / precision + smoothing**2
        return (self.df + 1) / 2 * jnp.log1p((y - f) ** 2 / (self.df * squared_scale))

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        """−log of the density at 0. In this form nothing cancels at a large df."""
        half = self.df / 2
        ratio = stirling_rest(half + 0.5) - stirling_rest(half)
        ratio += (half - 0.5) * jnp.log1p(0.5 / half) - 0.5
        return jnp.broadcast_to(jnp.log(2 * math.pi / precision) / 2 - ratio, y.shape)

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        """The weights of iterated least squares, which bound the curvature from above."""
        return (self.df + 1) / (self.df * (1 / precision + smoothing**2) + (y - f) ** 2)

    def curvature(self, f: Table, y: Table, precision: Column) -> Table:
        """The precision of the normal density that has the same peak.

        The true curvature may be negative. This one makes Laplace's likelihood exact as the noise
        goes to 0. The expected one would overstate it by about 0.1 for each row, and so pay a rough
        kernel to interpolate the noise.
        """
        return 2 * math.pi * jnp.exp(-2 * self.log_normaliser(f, precision))

    def smoothings(self, misfit: Array, precision: Array) -> tuple[Any, Any]:
        return misfit, jax.lax.rsqrt(precision) / 2

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return NormalPlusStudent(self, mean, variance, penalty)


class NormalPlusStudent(Predictive):
    """A normal f plus Student's noise, which is a mixture of normals of variance φ/g."""

    def _moments(self) -> tuple[Array, Array]:
        df = self._loss.df
        inflation = jnp.where(df > 2, df / jnp.where(df > 2, df - 2, 1), jnp.inf)
        noise = jnp.broadcast_to(self._noise, self._spread.shape)
        return self._location, self._spread + inflation * noise

    def _quantile(self, tail: Array, side: Array) -> Array:
        nodes, log_weights = log_gamma_rule(self._loss.df / 2)
        nodes = jnp.maximum(nodes, 0.5 * math.log(jnp.finfo(tail.dtype).tiny))

        def one(mean: Array, variance: Array, noise: Array) -> Array:
            unit = jnp.sqrt(variance + noise)
            scales = jnp.sqrt(variance + noise * jnp.exp(-nodes)) / unit
            beyond = lambda u: jnp.sum(jnp.exp(log_weights) * ndtr(-u / scales))
            return mean + side * unit * smooth_quantile(beyond, tail)

        return self._each(one)

    def _log_prob(self, y: Array) -> Array:
        df = self._loss.df

        def one(mean: Array, variance: Array, noise: Array, y: Array) -> Array:
            shift = jax.lax.stop_gradient(jnp.log1p((y - mean) ** 2 / (df * noise)))
            nodes, log_weights = log_gamma_rule(df / 2, shift)
            log_total = jnp.log(noise) - nodes + jnp.log1p(variance / noise * jnp.exp(nodes))
            squares = (y - mean) ** 2 * jnp.exp(-log_total)
            return logsumexp(log_weights - (squares + log_total + math.log(2 * math.pi)) / 2)

        return self._each(one, y)


def student_t(df: Any = 4.0) -> Loss:
    """The loss for noise with outliers: Student's t, whose scale is the root of the penalty φ.

    `learn` learns the degrees of freedom `df`, unless they are `jk.fixed`. A plain number above 2
    stays above 2, where the noise has a variance; `jk.positive(4.0)` may go lower.

    >>> X, y = [0, 1, 2, 3, 4], [1.0, 1.0, 50.0, 1.0, 1.0]
    >>> round(float(jk.ridge(jk.gaussian(5.0), X, y, 0.01, loss=jk.losses.student_t())(2.0)), 1)
    1.0
    """
    # A few gross outliers would draw df towards 1, where the good rows are used poorly.
    low = 2.0 if isinstance(df, numbers.Real) and float(df) > 2 else 0.0
    return StudentT(positive_number(df, "df", low))
