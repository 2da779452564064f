"""`normalize`, which stays finite even where the kernel itself overflows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._catalogue.dot_product import Polynomial
from jaxkern._combinators.series import Exponential
from jaxkern._kernel.algebra import Power, Product, Scaled, Sum
from jaxkern._kernel.base import Entries, Kernel, Scalar, require_scalar_kernel
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped, Weighted
from jaxkern._parameters.stored import Split, replace
from jaxkern._points.sets import Point, Points
from jaxkern._runtime.arithmetic import exp, log1p, logsumexp
from jaxkern._runtime.guarded import reciprocal, safe_sqrt

LogSize: TypeAlias = Callable[[Points], Float[Array, " n"]]
Factored: TypeAlias = tuple[Kernel, LogSize | None]


class Normalized(Kernel):
    """What `normalize` returns."""

    kernel: Kernel
    printed_name = "normalize"

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self.unit_kernel()(x, y)

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        return self.unit_kernel().gram_entries(X, Z)

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return self.unit_kernel().gram_diagonal(X)

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        return self.unit_kernel().cancelled_size(X)

    def unit_kernel(self) -> Kernel:
        return _UnitDiagonal(_FactorOutSize()(self.kernel)[0])


class _UnitDiagonal(Weighted):
    """k(x, y) / √(k(x, x) k(y, y)), as it is written."""

    def point_weights(self, X: Points) -> Float[Array, " n"]:
        return reciprocal(safe_sqrt(self.kernel.gram_diagonal(X)))


class _Shrunk(Weighted):
    """k(x, y) exp(h(x) + h(y))."""

    log_weight: Any

    def point_weights(self, X: Points) -> Float[Array, " n"]:
        return exp(self.log_weight(X))


class UnitExponential(Exponential):
    """exp(k(x, y) − k(x, x)/2 − k(y, y)/2)."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        return exp(self.kernel(x, y) - 0.5 * self.kernel(x, x) - 0.5 * self.kernel(y, y))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        block = self.kernel.gram_entries(X, Z)
        left, right = 0.5 * self.kernel.gram_diagonal(X), 0.5 * self.kernel.gram_diagonal(Z)
        return lambda rows, columns: exp(
            block(rows, columns) - left[rows][:, None] - right[columns][None, :]
        )

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return exp(0 * self.kernel.gram_diagonal(X))

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        return self.kernel.cancelled_size(X)


class _FactorOutSize(Reading[Factored]):
    """A kernel t of moderate size and a function h with k(x, y) = t(x, y) exp(h(x) + h(y)).

    Normalising cancels exp(h), so the part that would overflow is never formed. `None` is h = 0.
    """

    def leaf(self, k: Kernel) -> Factored:
        if isinstance(k, Exponential):
            return UnitExponential(k.kernel), lambda X: 0.5 * k.kernel.gram_diagonal(X)
        if isinstance(k, Polynomial) and k.degree > 1:
            return self(Power(replace(k, degree=1), k.degree))
        return k, None

    def sum(self, k: Sum, terms: list[Factored]) -> Factored:
        if not (sizes := [size for _, size in terms if size]):
            return k, None

        def overall(X: Points) -> Array:
            return logsumexp(jnp.pad(jnp.stack([size(X) for size in sizes]), [(1, 0), (0, 0)]))

        def shrunk(term: Kernel, size: LogSize | None) -> Kernel:
            return _Shrunk(term, Split(lambda X: (size(X) if size else 0) - overall(X)))

        return Sum(tuple(shrunk(*term) for term in terms)), overall

    def product(self, k: Product, factors: list[Factored]) -> Factored:
        kernels, sizes = zip(*factors, strict=True)
        return replace(k, factors=kernels), (lambda X: _total(sizes, X)) if any(sizes) else None

    def power(self, k: Power, inner: Factored) -> Factored:
        base, size = inner
        excess = lambda X: 0.5 * log1p(base.gram_diagonal(X))
        shrunk = _Shrunk(base, Split(lambda X: -excess(X)))
        return Power(shrunk, k.exponent), lambda X: k.exponent * _total([excess, size], X)

    def mapped(self, k: Mapped, inner: Factored) -> Factored:
        kernel, size = inner
        return replace(k, kernel=kernel), (lambda X: size(k.map_set(X))) if size else None

    def scaled(self, k: Scaled | Weighted, inner: Factored) -> Factored:
        return replace(k, kernel=inner[0]), inner[1]

    weighted = scaled


def _total(sizes: Sequence[LogSize | None], X: Points) -> Array:
    return jnp.sum(jnp.stack([size(X) for size in sizes if size]), axis=0)


def normalize(k: Kernel) -> Kernel:
    """The kernel `k`, scaled to have a variance of 1 at every point.

    Its value is k(x, y) / √(k(x, x) k(y, y)), or 0 where k(x, x) is 0.

    >>> float(jk.normalize(jk.exp(jk.linear()))(100.0, 100.0))
    1.0
    """
    return Normalized(require_scalar_kernel(k, "normalize"))
