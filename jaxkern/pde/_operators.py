"""Derivatives of a function of a point, in forward mode, which nests cheaply."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._measurements.functionals import ScalarFunction
from jaxkern._points.precision import working_dtype

_MOST_AXES_UNROLLED = 4


def along(u: ScalarFunction, x: Array, directions: Iterable[Array]) -> Array:
    """The derivative of `u` at `x` along each of the directions in turn."""

    def differentiate(fn: ScalarFunction, direction: Array) -> ScalarFunction:
        return lambda x: jax.jvp(fn, (x,), (direction.reshape(x.shape),))[1]

    return functools.reduce(differentiate, directions, u)(x)


def partial(u: ScalarFunction, *axes: int) -> ScalarFunction:
    """The function ∂u/∂x[axes[0]] ∂x[axes[1]] …. A point on a line has the one axis 0.

    >>> float(jk.pde.partial(lambda x: x[0] ** 2 * x[1], 0, 0, 1)([1.0, 1.0]))
    2.0
    """

    def derivative(x: Any) -> Array:
        x, basis = _with_basis(x)
        for axis in axes:
            if not -x.size <= operator.index(axis) < x.size:
                raise InputError(f"partial asks for axis {axis}, but a point has {x.size}.")
        return along(u, x, [basis[axis] for axis in axes])

    return derivative


def laplacian(u: ScalarFunction) -> ScalarFunction:
    """The function Σᵢ ∂²u/∂xᵢ².

    >>> float(jk.pde.laplacian(lambda x: x @ x)([1.0, 2.0, 3.0]))
    6.0
    """

    def derivative(x: Any) -> Array:
        x, basis = _with_basis(x)
        curvature = lambda direction: along(u, x, [direction, direction])
        if x.size > _MOST_AXES_UNROLLED:
            return jnp.sum(jax.vmap(curvature)(basis), axis=0)
        return functools.reduce(operator.add, map(curvature, basis))

    return derivative


def _with_basis(x: Any) -> tuple[Array, Array]:
    x = jnp.asarray(x)
    x = x.astype(working_dtype(x))
    return x, jnp.eye(x.size, dtype=x.dtype)
