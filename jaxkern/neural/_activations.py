"""The activations whose means have closed forms."""

import abc
import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._runtime.device import is_accelerator_route
from jaxkern._runtime.guarded import reciprocal, safe_sqrt
from jaxkern.neural._layer import Layer, Units, Variances
from jaxkern.neural._moments import Moments

Means: TypeAlias = tuple[Array, Array, Array | None]

_ROUNDING = 8  # A difference of so many eps, relative to its terms, counts as 0.


class Nonlinear(Layer):
    """Σ′ = E φ(u)φ(v) and Θ′ = Θ E φ′(u)φ′(v), for normal u and v."""

    @abc.abstractmethod
    def means(self, moments: Moments, left: Array, right: Array) -> Means:
        """The two means and any new distance, given the variances of u and v."""

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        covariance, slopes, distance = self.means(moments, *variances(moments))
        after = covariance, moments.tangent * slopes, distance
        if not is_accelerator_route():  # XLA would compute each layer again for every later one.
            after = jax.tree.map(jax.lax.optimization_barrier, after)
        return Moments(*after, moments.sides)

    def units_after(self, units: Units) -> Units:
        if units is not Units.NORMAL:
            raise InputError(
                f"{self} needs the normal units that a dense or conv layer gives. Put one before "
                "it, with only pooling between them."
            )
        return Units.OTHER


class Relu(Nonlinear):
    """The arc-cosine kernels of Cho and Saul (2009)."""

    printed_name = "relu"
    smoothness = 1

    def means(self, moments: Moments, left: Array, right: Array) -> Means:
        covariance, distance = moments.covariance, moments.distance
        a, b = safe_sqrt(left), safe_sqrt(right)
        inverse = reciprocal(a) * reciprocal(b)
        is_obtuse = covariance < 0
        versine = 1 - jnp.where(is_obtuse, -covariance, covariance) * inverse  # 1 − |cos θ|
        terms = jnp.ones_like(versine)
        if distance is not None:  # The law of cosines gives it again, from smaller terms.
            is_near = distance < a * b
            versine = jnp.where(is_near, (distance - (a - b) ** 2) * inverse / 2, versine)
            terms = jnp.where(is_near, jnp.abs(left - right) * inverse, terms)
        # At an angle of 0 the root gets the derivative 0. What is left is the smooth part.
        root = safe_sqrt(jnp.where(_is_rounding(versine, terms), 0, versine))
        acute = root * _arccos_over_root(versine)
        angle = jnp.where(is_obtuse, math.pi - acute, acute)
        bend = (a * b * root * jnp.sqrt(2 - versine) - angle * covariance) * (0.5 / math.pi)
        distance = None if distance is None else distance / 2 - 2 * bend
        return covariance / 2 + bend, 0.5 - angle * (0.5 / math.pi), distance


def _arccos_over_root(h: Array) -> Array:
    """arccos(1 − h)/√h on [0, 1], to rounding. A CPU has no vector instruction for `arccos`."""
    add_term = lambda total, coefficient: total * h + coefficient
    return functools.reduce(add_term, _coefficients(h.dtype.itemsize), jnp.zeros_like(h))


@functools.cache
def _coefficients(itemsize: int) -> list[float]:
    """Those of its Chebyshev interpolant, highest power first."""
    exact = lambda h: 2 * np.arcsin(np.sqrt(h / 2)) / np.sqrt(h)
    series = np.polynomial.Chebyshev.interpolate(exact, 18 if itemsize == 8 else 8, (0, 1))
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


class Erf(Nonlinear):
    """The arcsine kernel of Williams (1997)."""

    printed_name = "erf"

    def means(self, moments: Moments, left: Array, right: Array) -> Means:
        determinant, terms = left * right - moments.covariance**2, left * right
        if (distance := moments.distance) is not None:  # It gives the same from smaller terms.
            is_near, total, gap = distance**2 < terms, left + right, left - right
            near = (distance * (2 * total - distance) - gap**2) / 4
            determinant = jnp.where(is_near, near, determinant)
            terms = jnp.where(is_near, jnp.abs(gap) * total / 8, terms)
        noise = jnp.where(_is_rounding(determinant, terms), determinant, 0)
        root = jnp.sqrt(0.25 + (left + right) / 2 + (determinant - jax.lax.stop_gradient(noise)))
        return 2 / math.pi * jnp.arctan(moments.covariance / root), 2 / math.pi / root, None


def _is_rounding(difference: Array, terms: Array) -> Array:
    return difference <= _ROUNDING * float(jnp.finfo(terms.dtype).eps) * terms


def relu() -> Layer:
    """The activation max(u, 0), in closed form.

    Its `nngp` has first derivatives, and its `ntk` a kink at equal points, which adds nothing to
    a gradient.

    >>> round(float(jk.neural.nngp(jk.neural.dense(), jk.neural.relu())([1, 0], [0, 1])), 4)
    0.0796
    """
    return Relu()


def erf() -> Layer:
    """The error function as an activation, in closed form. Its kernels are smooth.

    >>> round(float(jk.neural.nngp(jk.neural.dense(), jk.neural.erf())(1.0, 1.0)), 4)
    0.4646
    """
    return Erf()
