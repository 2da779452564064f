"""Kernels of the dot product s = x·y."""

import abc
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._parameters.parameter import nonnegative, scalar
from jaxkern._points.conversion import whole_number
from jaxkern._points.coordinates import as_matrix, as_vector
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points
from jaxkern._runtime.arithmetic import dot

_TAYLOR_TERMS = 20  # 1/20! is below the rounding of float64.


class DotProduct(Kernel):
    """k(x, y) = profile(x·y)."""

    @abc.abstractmethod
    def _profile(self, s: Array) -> Array: ...

    def admitted(self, vectors: Array) -> Array:
        """The vectors along the last axis, made NaN where they are outside the domain."""
        return vectors

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self._profile(jnp.sum(self.admitted(as_vector(x)) * self.admitted(as_vector(y))))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        X, Z = self.admitted(as_matrix(X, dtype)), self.admitted(as_matrix(Z, dtype))
        return lambda rows, columns: self._profile(dot(X[rows], Z[columns].T))


class Linear(DotProduct):
    """x·y."""

    printed_name = "linear"

    def _profile(self, s: Array) -> Array:
        return s


class Polynomial(DotProduct):
    """(x·y + offset)^degree."""

    degree: int = eqx.field(static=True)
    offset: Any
    printed_name = "polynomial"

    def _profile(self, s: Array) -> Array:
        return (s + self.offset) ** self.degree


class Geometric(DotProduct):
    """The geometric series in x·y, whole or cut at `degree`."""

    degree: int | None = eqx.field(static=True)
    printed_name = "geometric"

    def _profile(self, s: Array) -> Array:
        return 1 / (1 - s) if self.degree is None else _geometric_sum(s, self.degree + 1)

    def admitted(self, vectors: Array) -> Array:
        if self.degree is not None:
            return vectors
        is_inside = jnp.sum(vectors * vectors, axis=-1, keepdims=True) < 1
        return vectors * jnp.where(is_inside, 1, jnp.nan)

    def check_domain(self, X: Points, name: str) -> None:
        vectors = as_matrix(X, working_dtype(X))
        if (is_bad := np.isnan(np.asarray(self.admitted(vectors))).any(axis=1)).any():
            row = is_bad.argmax()
            raise InputError(
                f"geometric() is a kernel on the open unit ball only, but row {row} of {name} has "
                f"norm {np.linalg.norm(vectors[row]):g}. Scale the points, or give a degree."
            )


def _geometric_sum(s: Array, terms: int) -> Array:
    """(sⁿ − 1)/(s − 1). Around s = 1 that cancels, so there it is a series in n (s − 1)."""
    scaled = terms * (s - 1)
    is_near = jnp.abs(scaled) < 1
    near, far = jnp.where(is_near, scaled, 0), jnp.where(is_near, 0, s)
    series = jnp.zeros_like(s)
    for j in reversed(range(_TAYLOR_TERMS)):
        series = series * near + math.comb(terms, j + 1) / terms**j
    power = jax.lax.pow(far, jnp.full(far.shape, terms))
    return jnp.where(is_near, series, (power - 1) / (far - 1))


def linear() -> Kernel:
    """x·y, the kernel of linear models through the origin.

    >>> float(jk.linear()([1, 2], [3, 4]))
    11.0
    """
    return Linear()


def polynomial(degree: int, offset: Any = 1.0) -> Kernel:
    """The kernel of polynomials, (x·y + offset)^degree.

    An offset of 0 gives the homogeneous polynomials, and is not learned.

    >>> float(jk.polynomial(2)(1.0, 2.0))
    9.0
    """
    return Polynomial(
        whole_number(degree, "degree"), scalar(nonnegative(offset, "offset"), "offset")
    )


def geometric(degree: int | None = None) -> Kernel:
    """The kernel of polynomials that is the geometric sum 1 + s + … + s^degree, with s = x·y.

    Its cost does not depend on the degree. Without a degree it is the whole series 1/(1 − s), for
    points in the open unit ball.

    >>> float(jk.geometric(3)(1.0, 1.0)), float(jk.geometric()(0.5, 0.5) * 3)
    (4.0, 4.0)
    """
    return Geometric(None if degree is None else whole_number(degree, "degree"))
