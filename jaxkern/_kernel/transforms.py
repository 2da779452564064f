"""The bases of kernels that do something at each point around another: a map, or a weight."""

import abc

from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._points.sets import Point, Points, singleton, take


class Mapped(Kernel):
    """k(g(x), g(y)). The map runs once for each point, not for each pair."""

    kernel: Kernel

    @abc.abstractmethod
    def map_set(self, X: Points) -> Points:
        """The set of the points g(x)."""

    def map_point(self, x: Point) -> Point:
        return take(self.map_set(singleton(x)), 0)

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self.kernel(self.map_point(x), self.map_point(y))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        mapped = self.map_set(X)
        return self.kernel.gram_entries(mapped, mapped if Z is X else self.map_set(Z))

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return self.kernel.gram_diagonal(self.map_set(X))

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        return self.kernel.cancelled_size(self.map_set(X))

    def child_kernels(self) -> list[Kernel]:
        return [self.kernel]

    def check_domain(self, X: Points, name: str) -> None:
        self.kernel.check_domain(self.map_set(X), name)

    def allows_output_derivatives(
        self, X: Points, orders: tuple[int, ...], by_column: Points | None
    ) -> bool:
        if not self.is_matrix:
            return self.allows_derivative(max(orders), by_column)
        return self.kernel.allows_output_derivatives(self.map_set(X), orders, None)

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        return X


class Weighted(Kernel):
    """w(x) k(x, y) w(y). The weight is computed once for each point, not for each pair."""

    kernel: Kernel

    @abc.abstractmethod
    def point_weights(self, X: Points) -> Float[Array, " n"]: ...

    def point_weight(self, x: Point) -> Scalar:
        return self.point_weights(singleton(x))[0]

    def __call__(self, x: Point, y: Point) -> Scalar:
        return _weighted(self.point_weight(x), self.kernel(x, y), self.point_weight(y))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        block, left = self.kernel.gram_entries(X, Z), self.point_weights(X)
        right = left if Z is X else self.point_weights(Z)
        return lambda rows, columns: _weighted(
            left[rows][:, None], block(rows, columns), right[columns][None, :]
        )

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        weights = self.point_weights(X)
        return _weighted(weights, self.kernel.gram_diagonal(X), weights)

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        size = self.kernel.cancelled_size(X)
        return None if size is None else _weighted(weights := self.point_weights(X), size, weights)

    def child_kernels(self) -> list[Kernel]:
        return [self.kernel]


def _weighted(left: Array, values: Array, right: Array) -> Array:
    blocks = (..., *[None] * (values.ndim - left.ndim))  # Those of a matrix kernel.
    return left[blocks] * values.astype(left.dtype) * right[blocks]
