"""The common base of the likelihoods, and their predictive distribution by quadrature."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._runtime.arithmetic import logsumexp
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._predictive import Predictive, least_root

_NODES, _FARTHEST = 257, 10.0  # The peak is sought out to sinh(10) deviations of f.


class Likelihood(Loss):
    """A loss whose `value` and `log_normaliser` add up to the negative log density of one entry."""

    def formula(self, f: Table, y: Table) -> Table:
        return self.value(f, y, jnp.ones((), f.dtype))

    def cost(self, f: Array, y: Array, precision: Array) -> Array:
        """The whole negative log density."""
        return self.value(f, y, precision) + self.log_normaliser(y, precision)

    def log_prior_of_penalty(self, penalty: Array) -> Array:
        """A density in proportion to the scale of the noise (Chung et al. 2013), worth about a row.

        Under a rough kernel the likelihood can be flat down to a scale of 0, which interpolates.
        """
        return jnp.sum(jnp.log(penalty)) / 2

    def held_out_cost(self, f: Table, y: Table, weights: Column, penalty: Array) -> Table:
        """The normaliser counts, since the parameters of the likelihood may be learned by it."""
        return self.cost(f, y, weights / penalty if self.has_scale else weights)


class Compound(Predictive):
    """A likelihood averaged over a normal f."""

    def _cost(self, f: Array, y: Array, noise: Array) -> Array:
        return self._loss.cost(f, y, 1 / noise)

    def _log_prob(self, y: Array) -> Array:
        def one(mean: Array, variance: Array, noise: Array, y: Array) -> Array:
            deviation = safe_sqrt(variance)
            joint = lambda z: z**2 / 2 + self._cost(mean + deviation * z, y, noise)
            return _log_integral(joint, jnp.where(deviation > 0, (y - mean) / deviation, 0))

        return self._each(one, y)


def _log_integral(cost: Callable[[Array], Array], guess: Array) -> Array:
    """log ∫ exp(−cost) / √2π, on nodes that a sinh spreads out from the peak of the integrand."""
    one = jnp.ones_like(guess := jax.lax.stop_gradient(guess))
    slope = lambda z: jax.jvp(cost, (z,), (one,))[1]
    # Far from the peak a cost may overflow.
    rising = lambda u: jnp.where(jnp.isnan(value := slope(jnp.sinh(u))), u, value)
    peak = jnp.sinh(least_root(rising, -_FARTHEST * one, _FARTHEST * one))
    peak = jnp.where(cost(guess) < cost(peak), guess, peak)  # Heavy tails make a second peak.
    width = jax.lax.rsqrt(jnp.maximum(jax.jvp(slope, (peak,), (one,))[1], 1))
    peak, width = jax.lax.stop_gradient((peak, width))
    reach = jnp.arcsinh((jnp.abs(peak) + _FARTHEST) / width)
    steps = reach * jnp.linspace(-1, 1, _NODES, dtype=one.dtype)
    z = peak + width * jnp.sinh(steps)
    counts = jax.vmap(cost)(z) < cost(peak) + 100  # The others could spoil the gradient.
    logs = jnp.log(width * jnp.cosh(steps) * 2 * reach / (_NODES - 1))
    logs -= jax.vmap(cost)(jnp.where(counts, z, peak))
    return logsumexp(jnp.where(counts, logs, -jnp.inf)) - math.log(2 * math.pi) / 2
