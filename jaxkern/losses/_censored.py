"""Observations that are known only to lie between two ends."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._runtime.tracing import array_module
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Likelihood
from jaxkern.losses._predictive import Predictive
from jaxkern.losses._squared import Normal

_NARROW, _FAR = 0.02, 8.0  # In deviations. Beyond each, a series keeps more digits.
_LOG_ROOT = math.log(2 * math.pi) / 2


class Censored(Likelihood):
    """The model of Tobin (1958), with two ends. Each row of y is a pair, and f has one column."""

    printed_name = "censored"
    has_scale = takes_open_ends = True
    _domain = "pairs (low, high) with low ≤ high, of which at least one is finite"

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return -_log_chance(y[:, :1], y[:, 1:], f, jax.lax.rsqrt(precision))

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        return jnp.zeros_like(y[:, :1])

    def latent(self, y: Table) -> Table:
        xp, low, high = array_module(y), y[:, :1], y[:, 1:]
        return (xp.where(xp.isinf(low), high, low) + xp.where(xp.isinf(high), low, high)) / 2

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return ~(y[:, :1] <= y[:, -1:]) | array_module(y).isinf(y).all(axis=1, keepdims=True)

    def outputs(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if shape != (2,):
            raise InputError(
                "censored() needs a kernel with one output, and y of shape (n, 2) with a row "
                "(low, high) for each point: equal for an exact value, and infinite for an open "
                "end."
            )
        return ()

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return Uncensored(self, mean, variance, penalty)


class Uncensored(Normal):
    """The distribution of a value before any censoring."""

    def log_prob(self, y: Any) -> Float[Array, " m"]:
        """The log density of each value, or the log probability of each pair (low, high)."""
        if np.shape(y) != (len(self._location), 2):
            return super().log_prob(y)
        ends, (mean, variance) = array_module(y).asarray(y, float), self._moments()
        self._require_domain(ends)
        low, high = jnp.asarray(ends, mean.dtype).T
        return _log_chance(low, high, mean.ravel(), jnp.sqrt(variance).ravel())


def _log_chance(low: Array, high: Array, mean: Array, deviation: Array) -> Array:
    """The log probability that a normal value lies between the ends; if they meet, its density."""
    is_closed = jnp.isfinite(low) & jnp.isfinite(high)
    finite = jnp.where(jnp.isfinite(low), low, high), jnp.where(jnp.isfinite(high), high, low)
    width, middle = (finite[1] - finite[0]) / deviation, (finite[0] - mean) / deviation
    middle += width / 2
    is_narrow = is_closed & (width * (1 + jnp.abs(middle)) < _NARROW)
    log_width = jnp.where(width > 0, jnp.log(jnp.where(width > 0, width, 1)), -jnp.log(deviation))
    narrow = log_width - middle**2 / 2 - _LOG_ROOT + (middle**2 - 1) * width**2 / 24
    # Mirrored so that the interval leans into the lower tail, where Φ keeps its digits.
    is_mirrored = jnp.where(is_closed, middle > 0, jnp.isinf(high))
    ends = [(end - mean) / deviation for end in finite]
    near = jnp.where(is_mirrored, -ends[0], ends[1])
    far = jnp.where(is_closed & ~is_narrow, jnp.where(is_mirrored, -ends[1], ends[0]), near - 1)
    log_near, log_far = _log_ndtr(jnp.stack([near, far]))
    wide = log_near + is_closed * jnp.log(-jnp.expm1(jnp.minimum(log_far - log_near, -1e-9)))
    return jnp.where(is_narrow, narrow, wide)


def _log_ndtr(x: Array) -> Array:
    """log Φ. In the far tail the higher derivatives of JAX's own have no digits left."""
    tail = jnp.minimum(x, -_FAR)
    series = jnp.polyval(jnp.array([10395, -945, 105, -15, 3, -1, 1], x.dtype), tail**-2)
    asymptote = jnp.log(-series / tail) - tail**2 / 2 - _LOG_ROOT
    return jnp.where(x < -_FAR, asymptote, jnp.log(ndtr(jnp.where(x < -_FAR, 0, x))))


def censored() -> Loss:
    """The loss for values with normal noise, some of which are known only to lie in a range.

    Each row of y is `(low, high)`: equal for an exact value, and infinite for an open end, as below
    a limit of detection. The noise has the variance of the penalty, which `learn` learns. The
    predictive distribution is that of the value before censoring.

    >>> y = [[1.0, 1.0], [2.0, 2.0], [2.5, np.inf]]
    >>> model = jk.ridge(jk.linear(), [1, 2, 4], y, 0.01, loss=jk.losses.censored())
    >>> round(float(model(4.0)), 1)
    4.0
    """
    return Censored()
