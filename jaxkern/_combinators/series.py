"""Power series of a kernel with non-negative coefficients, which are kernels again."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Pointwise
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._parameters.parameter import Parameter, nonnegative, scalar
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_numbers
from jaxkern._runtime import arithmetic


class Exponential(Pointwise):
    """exp(k), entry by entry."""

    kernel: Kernel
    printed_name = "exp"

    def combine_values(self, *values: Array) -> Array:
        return arithmetic.exp(values[0])


class PowerSeries(Pointwise):
    """A polynomial in k with non-negative coefficients, by Horner's rule."""

    kernel: Kernel
    coefficients: tuple[Any, ...]
    printed_name = "power_series"

    def combine_values(self, *values: Array) -> Array:
        total = jnp.zeros_like(values[0])
        for coefficient in reversed(self.coefficients):
            total = total * values[0] + coefficient
        return total


def exp(k: Kernel) -> Kernel:
    """The kernel exp(k(x, y)).

    >>> round(float(jk.exp(jk.linear())(1.0, 1.0)), 4)
    2.7183
    """
    return Exponential(require_kernel(k))


def power_series(k: Kernel, coefficients: Any) -> Kernel:
    """A power series of a kernel, Σⱼ coefficients[j] k(x, y)^j, from j = 0.

    Positive coefficients are learnable, and zeros stay zero.

    >>> float(jk.power_series(jk.linear(), [1, 0, 1])(1.0, 3.0))
    10.0
    """
    if not isinstance(coefficients, list | tuple | Parameter):
        values = as_numbers(coefficients, "coefficients")
        coefficients = list(values) if values.ndim else values
    if isinstance(coefficients, Parameter) and coefficients.raw.ndim:
        coefficients = [replace(coefficients, raw=raw) for raw in coefficients.raw]
    if not isinstance(coefficients, list | tuple) or not coefficients:
        raise InputError("power_series needs a list of coefficients, from the constant term up.")
    named = ((value, f"coefficients[{j}]") for j, value in enumerate(coefficients))
    return PowerSeries(
        require_kernel(k), tuple(scalar(nonnegative(value, name), name) for value, name in named)
    )
