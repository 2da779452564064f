"""Coordinates in which points that a kernel finds alike are near each other."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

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
from jaxkern._points.sets import Points, is_point_set, parts
from jaxkern._runtime.tracing import is_concrete
from jaxkern._spectra.eigenpairs import Eigenpairs
from jaxkern.manifolds._torus import Torus

_COLUMNS_UNROLLED = 16


class _NoCoordinates(Exception):
    """The points are not vectors to the kernel, as strings and the nodes of a graph are not."""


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
    """Given concrete points to be `like`, something plain stands in for each traced parameter."""

    points: Points
    dtype: np.dtype
    like: Points
    maps: tuple[int, ...] = ()  # They tell which terms see the same columns.

    def within(self, k: Kernel) -> Self:
        if not isinstance(k, Mapped):
            return self
        if self._is_unknown(mapped := k._map(self.points)):
            raise _NoCoordinates
        like = None if self.like is None else k._map(self.like)
        return dataclasses.replace(self, points=mapped, like=like, maps=(*self.maps, id(k)))

    def sum(self, k: Kernel, terms: list[_Metric]) -> _Metric:
        return functools.reduce(_Metric.plus, terms)

    def product(self, k: Kernel, factors: list[_Metric]) -> _Metric:
        def both(first: _Metric, second: _Metric) -> _Metric:
            total = first.times(second.variance).plus(second.times(first.variance))
            return total._replace(variance=first.variance * second.variance)

        return functools.reduce(both, factors)

    def scaled(self, k: Scaled, inner: _Metric) -> _Metric:
        return inner if self._is_unknown(k.scale) else inner.times(k.scale)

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
        return self.sum(k, list(map(self, k._children())))

    @leaf.register(Constant)
    @leaf.register(DotProduct)
    def _far_reaching(self, k: Kernel) -> _Metric:
        return _Metric(1.0, {})

    @leaf.register
    def _nodes(self, k: Eigenpairs) -> _Metric:
        raise _NoCoordinates

    @leaf.register
    def _stationary(self, k: Stationary) -> _Metric:
        is_shared = all(np.ndim(getattr(k, name)) == 0 for name in vars(k))
        return self.scaling(lambda columns: (k._settings(columns) or (1.0,))[0], is_shared)

    @leaf.register
    def _periodic(self, k: Periodic) -> _Metric:
        X = self._matrix()
        return self._circles(k, 2 * math.pi * X / per_column(k.period, X.shape[1], "period")[None])

    @leaf.register
    def _torus(self, k: Torus) -> _Metric:
        return self._circles(k, self._matrix())

    def scaling(self, scales: Any, is_shared: bool = True) -> _Metric:
        """The columns times `scales(columns)`, which may be one number that they all share."""
        X = self._matrix()
        if self._is_unknown(weights := scales(X.shape[1]) ** 2):
            spreads = jnp.var(as_matrix(self.like, self.dtype), axis=0)
            weights = 1.0 if is_shared else 1 / jnp.where(spreads > 0, spreads, 1)
        return _Metric(1.0, {self.maps: (X, weights)})

    def _circles(self, k: Any, angles: Array) -> _Metric:
        if self._is_unknown(angles):
            return self.scaling(lambda _: 1.0)
        scales = per_column(k.lengthscale, angles.shape[1], "lengthscale")
        weights = 1.0 if self._is_unknown(scales) else jnp.tile(scales**-2, 2)
        return _Metric(
            1.0, {(self.maps, id(k)): (jnp.hstack([jnp.cos(angles), jnp.sin(angles)]), weights)}
        )

    def _matrix(self) -> Float[Array, "n d"]:
        if any(map(is_point_set, parts(self.points))):
            raise _NoCoordinates
        return as_matrix(self.points, self.dtype)

    def _is_unknown(self, value: Any) -> bool:
        return self.like is not None and not is_concrete(value)


def coordinates(
    k: Kernel, X: Points, dtype: np.dtype, *, like: Points = None
) -> Float[Array, "n d"] | None:
    """The columns that `k` sees, over its lengthscales; `None` if it does not see vectors.

    With `like`, they are concrete: the spreads of its columns stand in for traced lengthscales.
    """
    reading = _Metrics(X, dtype, like)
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
    root = lambda weights: jnp.sqrt(jnp.asarray(weights, dtype) / variance).reshape(1, -1)
    return jnp.hstack([X * root(weights) for X, weights in metric.squares.values()])


def squared_distances(X: Float[Array, "b d"], Z: Float[Array, "c d"]) -> Float[Array, "b c"]:
    if X.shape[1] > _COLUMNS_UNROLLED:
        return jnp.sum((X[:, None] - Z[None]) ** 2, axis=2)
    squares = ((X[:, c, None] - Z[None, :, c]) ** 2 for c in range(X.shape[1]))
    return functools.reduce(jnp.add, squares)
