"""The functions of a trend, in a basis that is orthonormal on the training rows."""

import abc
import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._measurements.evaluation import measure
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Natural
from jaxkern._points.coordinates import as_vector
from jaxkern._points.sets import Point, Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._trends.anchoring import Anchored


class Trend(Natural):
    """A function of a point that returns the basis. Results hold for any triangular `mix`."""

    mix: Float[Array, "p p"]

    @property
    @abc.abstractmethod
    def given(self) -> Any:
        """The `trend` argument that this stands for."""

    @abc.abstractmethod
    def unmixed(self, x: Point) -> Float[Array, " p"]: ...

    def __call__(self, x: Point) -> Float[Array, " p"]:
        return dot(self.unmixed(x).astype(self.mix.dtype), self.mix)

    def values(self, X: Points) -> Float[Array, "n p"]:
        return measure(self, X, self.mix.dtype)

    def raw_weights(self, weights: Float[Array, "p q"]) -> Float[Array, "p q"]:
        """From the weights of the basis to those of the user's functions."""
        return dot(self.mix, weights)

    def log_volume(self) -> Scalar:
        """log |det| of the map of `raw_weights`."""
        return jnp.sum(jnp.log(jnp.abs(jnp.diagonal(self.mix))))

    def definite(self, k: Kernel) -> Kernel:
        """A positive definite kernel that gives the same fit as `k` beside this trend."""
        return k

    def __repr__(self) -> str:
        return show(self.given)


class OwnTrend(Trend):
    """A user's function `phi(x)`."""

    function: Any

    @property
    def given(self) -> Any:
        return self.function

    def unmixed(self, x: Point) -> Float[Array, " p"]:
        return jnp.ravel(jnp.asarray(self.function(x)))


class PolynomialTrend(Trend):
    """The monomials of (x − centre)/scale, in the order of scikit-learn's `PolynomialFeatures`."""

    degree: int = eqx.field(static=True)
    centre: Float[Array, " d"]
    scale: Float[Array, " d"]
    nodes: Points = None  # For a kernel that needs polynomials: the points that anchor it,
    cardinal: Any = None  # and the polynomials that are 1 at one of them and 0 at the others.

    @property
    def given(self) -> int:
        return self.degree

    def unmixed(self, x: Point) -> Float[Array, " p"]:
        if not self.degree:  # A constant suits points of any kind.
            return jnp.ones(1, self.centre.dtype)
        padded = jnp.append((as_vector(x) - self.centre) / self.scale, 1)
        first, *rest = (padded[column] for column in monomials(len(self.centre), self.degree).T)
        return math.prod(rest, start=first)

    def raw_weights(self, weights: Float[Array, "p q"]) -> Float[Array, "p q"]:
        """By the binomial theorem in each column."""

        def expand(product: Array, column: Any) -> tuple[Array, None]:
            powers, centre, scale = column
            raw, centred = powers[:, None], powers[None, :]
            shift = jnp.power(-centre / scale, jnp.maximum(centred - raw, 0))
            return product * binomials[centred, raw] * shift * jnp.power(1 / scale, raw), None

        orders = np.arange(self.degree + 1)
        binomials = jnp.asarray(scipy.special.comb(orders[:, None], orders), self.mix.dtype)
        columns = exponents(len(self.centre), self.degree).T, self.centre, self.scale
        change = jax.lax.scan(expand, jnp.ones_like(self.mix), columns)[0]
        return dot(change, super().raw_weights(weights))

    def log_volume(self) -> Scalar:
        powers = exponents(len(self.centre), self.degree).sum(axis=0).astype(self.mix.dtype)
        return super().log_volume() - jnp.sum(powers * jnp.log(self.scale))

    def definite(self, k: Kernel) -> Kernel:
        return k if self.nodes is None else Anchored(k, self.nodes, self.cardinal)


class ForEachOutput(Trend):
    """A copy of a trend for each output of a matrix kernel. The outputs vary fastest."""

    trend: Trend  # Its own `mix` is the identity.
    count: int = eqx.field(static=True)

    @property
    def given(self) -> Any:
        return self.trend.given

    def unmixed(self, x: Point) -> Float[Array, "q p"]:
        values = self.trend.unmixed(x)
        return jnp.kron(values[None, :], jnp.eye(self.count, dtype=values.dtype))

    def raw_weights(self, weights: Float[Array, "p q"]) -> Float[Array, "p q"]:
        by_function = super().raw_weights(weights).reshape(len(self.trend.mix), -1)
        return self.trend.raw_weights(by_function).reshape(weights.shape)

    def log_volume(self) -> Scalar:
        return super().log_volume() + self.count * self.trend.log_volume()


def monomials(columns: int, degree: int) -> np.ndarray:
    """The columns that each monomial multiplies, padded with `columns`, which stands for 1."""
    each = (itertools.combinations_with_replacement(range(columns), n) for n in range(degree + 1))
    padded = [
        [*factors, *[columns] * (degree - len(factors))] for factors in itertools.chain(*each)
    ]
    return np.array(padded, int).reshape(len(padded), degree)


def exponents(columns: int, degree: int) -> np.ndarray:
    return np.sum(monomials(columns, degree)[:, :, None] == np.arange(columns), axis=1)


def least_squares(basis: Float[Array, "n p"], weights: Array, targets: Array) -> Array:
    """Weights of the basis that are near enough to start from. They have no derivative."""
    basis, weights, targets = jax.lax.stop_gradient((basis, weights, targets))
    weighted = basis.T * weights[None, :]
    return CholeskyFactors(dot(weighted, basis)).solve(dot(weighted, targets))
