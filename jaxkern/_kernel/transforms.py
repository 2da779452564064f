"""The bases of kernels that do something at each point around another: a map, or a weight."""

import abc

from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._points.sets import Point, Points, singleton, take


class Mapped(Kernel):
    """k(g(x), g(y)). The map runs once for each point, not for each pair."""

    kernel: Kernel

    @abc.abstractmethod
    def _map(self, X: Points) -> Points:
        """The set of the points g(x)."""

    def _map_point(self, x: Point) -> Point:
        return take(self._map(singleton(x)), 0)

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self.kernel(self._map_point(x), self._map_point(y))

    def _entries(self, X: Points, Z: Points) -> Entries:
        mapped = self._map(X)
        return self.kernel._entries(mapped, mapped if Z is X else self._map(Z))

    def _diagonal(self, X: Points) -> Float[Array, " n"]:
        return self.kernel._diagonal(self._map(X))

    def _cancelled(self, X: Points) -> Float[Array, " n"] | None:
        return self.kernel._cancelled(self._map(X))

    def _children(self) -> list[Kernel]:
        return [self.kernel]

    def _check_domain(self, X: Points, name: str) -> None:
        self.kernel._check_domain(self._map(X), name)

    def _allows_outputs(self, X: Points, orders: tuple[int, ...], by_column: Points | None) -> bool:
        if not self._is_matrix:
            return self._allows(max(orders), by_column)
        return self.kernel._allows_outputs(self._map(X), orders, None)

    def _prepare(self, X: Points, is_reused: bool = True) -> Points:
        return X


class Weighted(Kernel):
    """w(x) k(x, y) w(y). The weight is computed once for each point, not for each pair."""

    kernel: Kernel

    @abc.abstractmethod
    def _weights(self, X: Points) -> Float[Array, " n"]: ...

    def _weight(self, x: Point) -> Scalar:
        return self._weights(singleton(x))[0]

    def __call__(self, x: Point, y: Point) -> Scalar:
        return _weighted(self._weight(x), self.kernel(x, y), self._weight(y))

    def _entries(self, X: Points, Z: Points) -> Entries:
        block, left = self.kernel._entries(X, Z), self._weights(X)
        right = left if Z is X else self._weights(Z)
        return lambda rows, columns: _weighted(
            left[rows][:, None], block(rows, columns), right[columns][None, :]
        )

    def _diagonal(self, X: Points) -> Float[Array, " n"]:
        weights = self._weights(X)
        return _weighted(weights, self.kernel._diagonal(X), weights)

    def _cancelled(self, X: Points) -> Float[Array, " n"] | None:
        size = self.kernel._cancelled(X)
        return None if size is None else _weighted(weights := self._weights(X), size, weights)

    def _children(self) -> list[Kernel]:
        return [self.kernel]


def _weighted(left: Array, values: Array, right: Array) -> Array:
    blocks = (..., *[None] * (values.ndim - left.ndim))  # Those of a matrix kernel.
    return left[blocks] * values.astype(left.dtype) * right[blocks]
