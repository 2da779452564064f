"""Elements of the Hilbert space of a kernel."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._core.gram import checked_sets, matvec
from jaxkern._core.kernel import Kernel
from jaxkern._core.stored import Natural
from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers, as_point
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, conform, count, singleton


class Function(Natural):
    """The function f(x) = Σᵢ coefficients[i] k(points[i], x).

    `coefficients` has shape `(n,)`, or `(n, outputs)` for several functions at once.

    >>> f = jk.Function(jk.linear(), [1.0, 2.0], [1.0, 1.0])
    >>> float(f(2.0))
    6.0
    """

    kernel: Kernel
    points: Points
    coefficients: Float[Array, "n ..."]

    def __init__(self, kernel: Kernel, points: Any, coefficients: Any):
        coefficients = as_numbers(coefficients, "coefficients")
        points, _, dtype = checked_sets(kernel, points, None, coefficients)
        if coefficients.ndim not in (1, 2) or len(coefficients) != count(points):
            raise InputError(
                f"There are {count(points)} points, but the coefficients have shape "
                f"{coefficients.shape}. Give one coefficient, or one row of them, for each point."
            )
        self.kernel = kernel
        self.points = jax.tree.map(jnp.asarray, cast(points, dtype))
        self.coefficients = jnp.asarray(coefficients, dtype)

    def __call__(self, x: Point) -> Float[Array, "..."]:
        """The value at one point."""
        X = cast(singleton(as_point(x, "x")), self.coefficients.dtype)
        X = conform(X, self.points, "x", "the function's points")
        return matvec(self.kernel, X, self.points, self.coefficients)[0]
