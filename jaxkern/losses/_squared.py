"""Normal noise, which is the default."""

import math

import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array

from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.losses._base import Loss, Table
from jaxkern.losses._predictive import Predictive


class Squared(Loss):
    """Its minimum is one solve, so a problem holds it as `None`, and takes no Newton steps."""

    printed_name = "squared"
    has_scale = True

    def formula(self, f: Table, y: Table) -> Table:
        return (y - f) ** 2 / 2

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return Normal(self, mean, variance, penalty)


class Normal(Predictive):
    """A normal f plus normal noise."""

    def _moments(self) -> tuple[Array, Array]:
        return self._location, self._spread + jnp.broadcast_to(self._noise, self._spread.shape)

    def _quantile(self, tail: Array, side: Array) -> Array:
        mean, variance = self._moments()
        return mean - side * safe_sqrt(variance) * ndtri(tail)

    def _log_prob(self, y: Array) -> Array:
        mean, variance = self._moments()
        return -((y - mean) ** 2 / variance + jnp.log(2 * math.pi * variance)) / 2


def squared() -> Loss:
    """The default loss, (y − f)²/2φ, for normal noise whose variance is the penalty φ.

    >>> jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1).loss
    squared()
    """
    return Squared()
