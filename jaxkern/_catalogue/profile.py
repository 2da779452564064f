"""A kernel from a user's function of the squared distance."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._catalogue.custom import Formula
from jaxkern._catalogue.stationary import Radial
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._parameters.parameter import constrained
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import (
    held_parameters,
    hold_function,
    keywords_of,
    one_number,
)
from jaxkern._runtime.tracing import is_concrete, stop_gradient

_STEP = 32  # In eps. A matrix product leaves so much error in r².
_STEEPEST = 16  # Wendland's profiles have slopes of about 10 at 0, and the others less.


class Profiled(Formula, Radial):
    """The function is of r², and may take its root."""

    def _at(self, total: Any) -> Scalar:
        total = jnp.asarray(total, self.lengthscale.dtype)
        return one_number(self.function(total, **keywords_of(self)), total.dtype, "A profile")

    def _profile(self, total: Array) -> Array:
        limits, fixed = jnp.finfo(total.dtype), stop_gradient(self)
        # Through a root, the slope at 0 is NaN. It is then read just beside 0.
        shift = jnp.where(fixed._has_slope_at_zero, 0, limits.eps)
        # So may the derivatives in the parameters be, and the value itself if it is 0/0. Then the
        # nearest reading may have cancelled to nothing, but a kernel is largest at 0.
        places = jnp.sqrt(jnp.array([limits.tiny, limits.eps], total.dtype))
        beside, peak = places[jnp.nanargmax(jax.vmap(fixed._at)(places))], fixed._at(0)
        slopes = jax.tree.leaves(eqx.filter_grad(lambda k: k._at(0))(fixed))
        read = self._at(jnp.where(jnp.isfinite(peak + sum(map(jnp.sum, slopes))), 0, beside))
        at_zero = read + jax.lax.stop_gradient(jnp.where(jnp.isnan(peak), 0, peak - read))
        values = jnp.vectorize(self._at)(total + jnp.where(total == 0, shift, 0))
        return values + jnp.where(total == 0, at_zero - self._at(shift), 0)

    @property
    def _has_slope_at_zero(self) -> Array:
        return jnp.isfinite(jax.grad(self._at)(jnp.zeros((), self.lengthscale.dtype)))

    @property
    def _has_bounded_derivative(self) -> Array:
        limits, at = jnp.finfo(self.lengthscale.dtype), stop_gradient(self)._at
        step, peak = _STEP * float(limits.eps), at(math.sqrt(limits.tiny))
        return jnp.abs(at(step) - peak) <= _STEEPEST * step * jnp.abs(peak)

    @property
    def highest_derivative(self) -> float:
        with jax.ensure_compile_time_eval():
            is_smooth, is_bounded = self._has_slope_at_zero, self._has_bounded_derivative
        return (
            math.inf if not is_concrete((is_smooth, is_bounded)) or is_smooth else int(is_bounded)
        )

    def __repr__(self) -> str:
        return call("radial", self.function, lengthscale=self.lengthscale, **keywords_of(self))


def radial(profile: Callable[..., Any], lengthscale: Any = 1.0, **parameters: Any) -> Kernel:
    """The kernel `profile(r2, **parameters)` of the number r2 = ‖(x − y)/lengthscale‖².

    It has the precision and the speed of the built-in distances, and finite gradients at equal
    points even if `profile` takes a square root. The parameters are as for `jk.kernel`.

    >>> def powered(r2, power):
    ...     return jnp.exp(-(jnp.sqrt(r2) ** power))
    >>> k = jk.radial(powered, 2.0, power=jk.bounded(1.0, 0, 2))
    >>> k, round(float(k(0.0, 2.0)), 4)
    (radial(powered, lengthscale=2, power=1), 0.3679)
    """
    scale = constrained(lengthscale, "lengthscale", 0.0)
    return Profiled(scale, hold_function(profile, "profile"), held_parameters(parameters))
