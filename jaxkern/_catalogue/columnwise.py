"""Stationary kernels that are not functions of the Euclidean distance."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._catalogue.stationary import Stationary
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import constrained
from jaxkern._points.coordinates import per_column
from jaxkern._runtime.arithmetic import exp


class Laplace(Stationary):
    """exp(−‖(x − y)/lengthscale‖₁)."""

    lengthscale: Any
    printed_name = "laplace"
    highest_derivative = 0

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        return (1 / per_column(self.lengthscale, columns, "lengthscale"),)

    def _term(self, offset: Array, *settings: Array) -> Array:
        # Unlike abs, this has derivative 0 at the kink.
        return offset * jnp.sign(offset) * settings[0]

    def _profile(self, total: Array) -> Array:
        return exp(-total)


class Periodic(Stationary):
    """MacKay's periodic kernel, with a period and a lengthscale for each column."""

    period: Any
    lengthscale: Any
    printed_name = "periodic"

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        periods = per_column(self.period, columns, "period")
        return periods, 1 / per_column(self.lengthscale, columns, "lengthscale")

    def _term(self, offset: Array, *settings: Array) -> Array:
        period, inverse_lengthscale = settings
        return (jnp.sin(jnp.pi * _fraction(offset / period)) * inverse_lengthscale) ** 2

    def _profile(self, total: Array) -> Array:
        return exp(-2 * total)


class Cosine(Stationary):
    """cos(2π frequency·(x − y))."""

    frequency: Any
    printed_name = "cosine"

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        return (per_column(self.frequency, columns, "frequency"),)

    def _term(self, offset: Array, *settings: Array) -> Array:
        return offset * settings[0]

    def _profile(self, total: Array) -> Array:
        return jnp.cos(2 * jnp.pi * _fraction(total))


def _fraction(cycles: Array) -> Array:
    """Whole cycles are dropped exactly, before the product with π can round them."""
    return cycles - jnp.round(cycles)


def laplace(lengthscale: Any = 1.0) -> Kernel:
    """The Laplace kernel, exp(−‖(x − y)/lengthscale‖₁), for functions that have no derivative.

    For the same with the Euclidean norm, use `matern(0.5)`.

    >>> round(float(jk.laplace()([0, 0], [1, 1])), 4)
    0.1353
    """
    return Laplace(constrained(lengthscale, "lengthscale", 0.0))


def periodic(period: Any = 1.0, lengthscale: Any = 1.0) -> Kernel:
    """The kernel of functions that repeat exactly, with a period in each column.

    Its value is exp(−2 Σᵢ sin²(π (xᵢ − yᵢ)/periodᵢ) / lengthscaleᵢ²).

    >>> float(jk.periodic(period=2.0)(0.0, 6.0))
    1.0
    """
    return Periodic(
        constrained(period, "period", 0.0), constrained(lengthscale, "lengthscale", 0.0)
    )


def cosine(frequency: Any = 1.0) -> Kernel:
    """The kernel of a pure wave, cos(2π frequency·(x − y)).

    The frequency is one number or one for each column, and may have either sign.

    >>> float(jk.cosine(0.5)(0.0, 1.0))
    -1.0
    """
    return Cosine(constrained(frequency, "frequency"))
