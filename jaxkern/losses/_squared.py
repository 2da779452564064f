"""Normal noise, which is the default."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

from jaxkern._runtime.arithmetic import logsumexp
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.losses._base import Loss, Table
from jaxkern.losses._predictive import Predictive, smooth_quantile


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
        return _log_normal(y - mean, variance)


class NormalMixture(Predictive):
    """Equally likely normal distributions around one mean. `_spread` is `(m, draws, ...)`."""

    _ratios: Float[Array, " draws"]  # Each draw's factor on the noise.
    _known: Any  # A variance that all share.

    def _variances(self) -> Float[Array, "draws m ..."]:
        total = lambda spread, ratio: (
            spread + ratio.astype(spread.dtype) * self._noise + self._known
        )
        return jax.vmap(total, (1, 0))(self._spread, self._ratios)

    def _moments(self) -> tuple[Array, Array]:
        return self._location, jnp.mean(self._variances(), axis=0)

    def _quantile(self, tail: Array, side: Array) -> Array:
        def offset(variances: Array) -> Array:
            scales = jnp.sqrt(variances / (usual := jnp.mean(variances)))
            return jnp.sqrt(usual) * smooth_quantile(lambda u: jnp.mean(ndtr(-u / scales)), tail)

        offsets = jax.vmap(offset, 1)(self._variances().reshape(len(self._ratios), -1))
        # An output that was constant in training has no variance at all.
        offsets = jnp.where(self._moments()[1] > 0, offsets.reshape(self._location.shape), 0)
        return self._location + side * offsets

    def _log_prob(self, y: Array) -> Array:
        each = jax.vmap(lambda variance: _log_normal(y - self._location, variance))
        return logsumexp(each(self._variances())) - math.log(len(self._ratios))


def _log_normal(offset: Array, variance: Array) -> Array:
    return -(offset**2 / variance + jnp.log(2 * math.pi * variance)) / 2


def squared() -> Loss:
    """The default loss, (y − f)²/2φ, for normal noise whose variance is the penalty φ.

    >>> jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1).loss
    squared()
    """
    return Squared()
