"""Coordinates in which points that a kernel finds alike are near each other."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.categorical import Categorical, Group
from jaxkern._catalogue.columnwise import Periodic
from jaxkern._catalogue.dot_product import DotProduct
from jaxkern._catalogue.stationary import Stationary
from jaxkern._combinators.centering import Centered
from jaxkern._combinators.normalization import Normalized
from jaxkern._kernel.algebra import Constant, Pointwise, Power, Scaled
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped
from jaxkern._points.coordinates import as_matrix, per_column
from jaxkern._points.precision import is_floating
from jaxkern._points.sets import Points, expanded, is_point_set, parts
from jaxkern._spectra.eigenpairs import Eigenpairs
from jaxkern.manifolds._torus import Torus

_COLUMNS_UNROLLED = 16


class _NoCoordinates(Exception):
    """The points are not vectors to the kernel, as strings, groups and nodes are not."""


class _Metric(NamedTuple):
    """Near x = y, k(x, y) falls from `variance` by about a weighted sum of squared offsets."""

    variance: Any
    squares: dict[Any, tuple[Float[Array, "n d"], Any]]  # Some columns, and the weight of each.

    def times(self, factor: Any) -> "_Metric":
        squares = {key: (X, factor * weights) for key, (X, weights) in self.squares.items()}
        return _Metric(factor * self.variance, squares)

    def plus(self, other: "_Metric") -> "_Metric":
        squares = dict(self.squares)
        for key, (X, weights) in other.squares.items():
            squares[key] = X, weights + squares.get(key, (X, 0))[1]
        return _Metric(self.variance + other.variance, squares)


@dataclasses.dataclass(frozen=True)
class _Metrics(Reading[_Metric]):
    """The metric of a kernel at some points."""

    points: Points
    dtype: np.dtype
    maps: tuple[int, ...] = ()  # They tell which terms see the same columns.

    def within(self, k: Kernel) -> Self:
        if not isinstance(k, Mapped):
            return self
        return dataclasses.replace(self, points=k.map_set(self.points), maps=(*self.maps, id(k)))

    def sum(self, k: Kernel, terms: list[_Metric]) -> _Metric:
        return functools.reduce(_Metric.plus, terms)

    def product(self, k: Kernel, factors: list[_Metric]) -> _Metric:
        def both(first: _Metric, second: _Metric) -> _Metric:
            total = first.times(second.variance).plus(second.times(first.variance))
            return total._replace(variance=first.variance * second.variance)

        return functools.reduce(both, factors)

    def scaled(self, k: Scaled, inner: _Metric) -> _Metric:
        return inner.times(k.scale)

    def power(self, k: Power, inner: _Metric) -> _Metric:
        return self.product(k, [_Metric(1.0, {}), *[inner] * k.exponent])

    def mapped(self, k: Kernel, inner: _Metric) -> _Metric:
        return inner

    weighted = mapped

    @functools.singledispatchmethod
    def leaf(self, k: Kernel) -> _Metric:
        """A user's kernel may read whole numbers as labels."""
        if not all(map(is_floating, parts(self.points))):
            raise _NoCoordinates
        return self.scaling(lambda _: 1 / jnp.mean(jnp.asarray(getattr(k, "lengthscale", 1.0))))

    @leaf.register(Pointwise)
    @leaf.register(Normalized)
    @leaf.register(Centered)
    def _wrapper(self, k: Kernel) -> _Metric:
        return self.sum(k, list(map(self, k.child_kernels())))

    @leaf.register(Constant)
    @leaf.register(DotProduct)
    def _far_reaching(self, k: Kernel) -> _Metric:
        return _Metric(1.0, {})

    @leaf.register(Eigenpairs)
    @leaf.register(Categorical)
    @leaf.register(Group)
    def _labels(self, k: Kernel) -> _Metric:
        raise _NoCoordinates

    @leaf.register
    def _stationary(self, k: Stationary) -> _Metric:
        return self.scaling(lambda columns: (k.column_settings(columns) or (1.0,))[0])

    @leaf.register
    def _periodic(self, k: Periodic) -> _Metric:
        X = self._matrix()
        return self._circles(k, 2 * math.pi * X / per_column(k.period, X.shape[1], "period")[None])

    @leaf.register
    def _torus(self, k: Torus) -> _Metric:
        return self._circles(k, self._matrix())

    def scaling(self, scales: Any) -> _Metric:
        """The columns times `scales(columns)`, which may be one number that they all share."""
        return _Metric(1.0, {self.maps: (X := self._matrix(), scales(X.shape[1]) ** 2)})

    def _circles(self, k: Any, angles: Array) -> _Metric:
        weights = jnp.tile(per_column(k.lengthscale, angles.shape[1], "lengthscale") ** -2, 2)
        circles = jnp.hstack([jnp.cos(angles), jnp.sin(angles)])
        return _Metric(1.0, {(self.maps, id(k)): (circles, weights)})

    def _matrix(self) -> Float[Array, "n d"]:
        if any(map(is_point_set, parts(self.points))):
            raise _NoCoordinates
        return as_matrix(self.points, self.dtype)


class Coordinates(NamedTuple):
    """The columns that a kernel sees, and the factor on the offsets in each."""

    columns: Float[Array, "n d"]
    scales: Float[Array, " d"]

    def squared(self, rows: Array, other: "Coordinates", others: Array) -> Float[Array, "b c"]:
        """The squared distances from some of its points to some of another set."""
        X, Z, scales = self.columns[rows], other.columns[others], self.scales
        if len(scales) > _COLUMNS_UNROLLED:
            return jnp.sum(((X[:, None] - Z[None]) * scales[None, None]) ** 2, axis=2)
        offsets = ((X[:, c, None] - Z[None, :, c]) * scales[c] for c in range(len(scales)))
        return functools.reduce(jnp.add, map(jnp.square, offsets))


def coordinates(k: Kernel, X: Points, dtype: np.dtype) -> Coordinates | None:
    """`None` if `k` does not see vectors."""
    reading = _Metrics(X := expanded(X), dtype)
    try:
        if any(map(is_point_set, parts(X))):
            return None
        metric = reading(k)
        metric = metric if metric.squares else reading.scaling(lambda _: 1.0)
    except _NoCoordinates:
        return None
    # The search keeps distances in float32, so the units of y must not enter them.
    variance = jnp.asarray(metric.variance, dtype)
    variance = jnp.where(variance > 0, variance, 1)
    columns, weights = zip(*metric.squares.values(), strict=True)
    weights = [jnp.full(X.shape[1], w, dtype) for X, w in zip(columns, weights, strict=True)]
    return Coordinates(jnp.hstack(columns), jnp.sqrt(jnp.hstack(weights) / variance))
