"""Derivatives of a function of a point, in forward mode, which nests cheaply."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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
        x, basis = _with_basis(x, axes, "partial")
        return along(u, x, basis)

    return derivative


def laplacian(u: ScalarFunction, *, axes: Iterable[int] | None = None) -> ScalarFunction:
    """The function Σᵢ ∂²u/∂xᵢ², over all axes of a point or over these `axes`.

    Where a point holds the time too, name the axes of space.

    >>> laplacian, u = jk.pde.laplacian, lambda x: x @ x
    >>> float(laplacian(u)([1.0, 2.0, 3.0])), float(laplacian(u, axes=[1, 2])([1.0, 2.0, 3.0]))
    (6.0, 4.0)
    """
    chosen = None if axes is None else np.ravel(axes if np.isscalar(axes) else list(axes)).tolist()

    def derivative(x: Any) -> Array:
        x, basis = _with_basis(
            x, range(jnp.asarray(x).size) if chosen is None else chosen, "laplacian"
        )
        if chosen is not None and not 0 < len(chosen) == len({axis % x.size for axis in chosen}):
            raise InputError(f"axes must name at least one axis, and none twice; not {chosen}.")
        curvature = lambda direction: along(u, x, [direction, direction])
        if len(basis) > _MOST_AXES_UNROLLED:
            return jnp.sum(jax.vmap(curvature)(jnp.stack(basis)), axis=0)
        return functools.reduce(operator.add, map(curvature, basis))

    return derivative


def _with_basis(x: Any, axes: Iterable[int], user: str) -> tuple[Array, list[Array]]:
    """The point as an array, and the unit vector of each axis."""
    x = jnp.asarray(x)
    for axis in axes:
        if not -x.size <= operator.index(axis) < x.size:
            raise InputError(f"{user} asks for axis {axis}, but a point has {x.size}.")
    identity = np.eye(x.size, dtype=working_dtype(x))
    return x.astype(identity.dtype), [jnp.asarray(identity[axis]) for axis in axes]
