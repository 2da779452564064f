"""The polyharmonic splines, which are positive definite only up to a polynomial."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._catalogue.stationary import Stationary
from jaxkern._kernel.base import Kernel
from jaxkern._points.conversion import whole_number
from jaxkern._runtime.arithmetic import log


class Polyharmonic(Stationary):
    """±r^order, or ±r^order log r (Duchon 1977)."""

    order: int = eqx.field(static=True)
    printed_name = "polyharmonic"

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        return ()

    def _term(self, offset: Array, *settings: Array) -> Array:
        return offset**2

    def _profile(self, total: Array) -> Array:
        # Each derivative that exists at r = 0 is 0 there, so the guard keeps them right.
        squared = jnp.where(total == 0, 1, total)
        rest = jnp.sqrt(squared) if self.order % 2 else log(squared) / 2
        return jnp.where(total == 0, 0, -((-squared) ** (self.order // 2)) * rest)

    @property
    def highest_derivative(self) -> float:
        return (self.order - 1) // 2


def polyharmonic(order: int) -> Kernel:
    """The kernel of polyharmonic splines, which has no lengthscale.

    With r = ‖x − y‖, its value is ±r^order, or ±r^order log r for an even order. Order 2 is the
    thin-plate spline, and on a line order 3 is the natural cubic spline. It is positive definite
    only beside a `trend` of degree `order // 2` or more, which a fit must have.

    >>> model = jk.ridge(jk.polyharmonic(3), [0.0, 1.0, 2.0], [0.0, 1.0, 0.0], 0.0, trend=1)
    >>> round(float(model(0.5)), 4)
    0.6875
    """
    return Polyharmonic(whole_number(order, "order", 1))
