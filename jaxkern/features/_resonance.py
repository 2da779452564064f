"""The spectrum of `oscillator`."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._catalogue.oscillator import Oscillator
from jaxkern.features._factors import Mixture, SpectralFactor, upper_quantiles
from jaxkern.features._spectrum import Spectrum, Term, UnknownSpectrum


@dataclasses.dataclass
class Resonance(SpectralFactor):
    """With ω over the natural frequency, it is in proportion to 1/((ω² − 1)² + ω²/Q²)."""

    frequency: Float[Array, " 1"]
    quality: Float[Array, ""]

    def draws(self, key: PRNGKeyArray, n: int) -> tuple[Array, ...]:
        first, second, third = jax.random.split(key, 3)
        dtype = self.quality.dtype
        detunings = jax.random.cauchy(first, (n,), dtype)
        is_high = jax.random.uniform(second, (n,), dtype) < 1 - self._share(detunings)
        chances = jnp.where(is_high, 1 - self._share(detunings), self._share(detunings))
        detunings = jnp.where(is_high, 1, -1) * jnp.abs(detunings)
        return detunings, jax.random.rademacher(third, (n,), dtype), chances

    def sample(self, *draws: Array) -> tuple[Array, Array | float]:
        """Q (ω − 1/ω) is Cauchy, and its two roots ω and −1/ω share a draw as 1 to ω²."""
        detunings, signs, chances = draws
        omega = jnp.exp(jnp.arcsinh(detunings / (2 * self.quality)))
        return (signs * omega)[:, None] * self.frequency[None], 1 / (1 + omega**2) / chances

    def at_tail(self, tails: Array, directions: Array) -> Array:
        """It works in the arcsinh of the detuning, in which no quality makes a sharp peak."""
        log_omega = lambda u: jnp.arcsinh(jnp.sinh(u) / (2 * self.quality))
        log_share = lambda u: jax.nn.log_sigmoid(-2 * log_omega(u))
        found = upper_quantiles(lambda u: log_share(u) - jnp.log(math.pi / 2 * jnp.cosh(u)), tails)
        return jnp.exp(log_omega(found))[:, None] * directions * self.frequency[None]

    def density(self, omega: Array) -> Array:
        square = (omega[0] / self.frequency[0]) ** 2
        resonance = self.quality * (square - 1) ** 2 + square / self.quality
        return 1 / (math.pi * self.frequency[0] * resonance)

    def mixture(self) -> Mixture:
        raise UnknownSpectrum("A product with oscillator has no spectrum in closed form.")

    def _share(self, detunings: Array) -> Array:
        """That of the lower root."""
        return jax.nn.sigmoid(2 * jnp.arcsinh(jnp.abs(detunings) / (2 * self.quality)))


@vars(Spectrum)["leaf"].register(Oscillator)
def _oscillator(reading: Spectrum, k: Oscillator) -> list[Term]:
    return [Term(1.0, (Resonance(reading.columns, reading._scales(k), k.quality),))]
