"""Combinators that multiply a kernel by w(x) w(y)."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, Scalar, require_kernel
from jaxkern._kernel.transforms import Weighted
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import call_on_points, hold_function, one_number
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points, map_points


class Modulated(Weighted):
    """A kernel weighted by a function of the user's."""

    function: Any
    printed_name = "modulate"

    def point_weight(self, x: Point) -> Scalar:
        dtype = working_dtype(x, self)
        value = call_on_points(self.function, dtype, x)
        return one_number(value, dtype, f"The function given to {self.printed_name}")

    def point_weights(self, X: Points) -> Float[Array, " n"]:
        return map_points(self.point_weight, X)

    def __repr__(self) -> str:
        return call(str(self.printed_name), self.kernel, self.function)


class Restricted(Modulated):
    """A kernel weighted by 1 inside its domain, and by NaN outside."""

    printed_name = "restrict"

    def point_weight(self, x: Point) -> Scalar:
        is_inside = super().point_weight(x)
        return jnp.where(is_inside != 0, jnp.ones_like(is_inside), jnp.nan)

    def check_domain(self, X: Points, name: str) -> None:
        if (outside := np.flatnonzero(np.isnan(np.asarray(self.point_weights(X))))).size:
            raise InputError(
                f"Row {outside[0]} of {name} is outside the domain of {self}. Drop the point, or "
                "widen the domain."
            )
        super().check_domain(X, name)


def modulate(k: Kernel, f: Callable[[Point], Any]) -> Kernel:
    """The kernel f(x) k(x, y) f(y), whose amplitude varies from place to place.

    `f` is a real function of a point. If it is an Equinox module, it is learned too.

    >>> float(jk.modulate(jk.constant(), jnp.abs)(-2.0, 3.0))
    6.0
    """
    return Modulated(require_kernel(k), hold_function(f, "f"))


def restrict(k: Kernel, inside: Callable[[Point], Any]) -> Kernel:
    """`k` on the points where `inside(x)` is true. Any other point is an error, or NaN if traced.

    >>> float(jk.restrict(jk.linear(), lambda x: x > 0)(2.0, 3.0))
    6.0
    """
    return Restricted(require_kernel(k), hold_function(inside, "inside"))
