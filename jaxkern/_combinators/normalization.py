"""`normalize`, which stays finite even where the kernel itself overflows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._catalogue.dot_product import Polynomial
from jaxkern._combinators.inputs import Mapped
from jaxkern._combinators.series import Exponential
from jaxkern._combinators.weighting import Weighted
from jaxkern._kernel.algebra import Power, Product, Scaled, Sum
from jaxkern._kernel.base import Entries, Kernel, Scalar, require_kernel
from jaxkern._parameters.stored import Split, replace
from jaxkern._points.sets import Point, Points
from jaxkern._runtime.guarded import reciprocal, safe_sqrt

LogSize: TypeAlias = Callable[[Points], Float[Array, " n"]]


class Normalized(Kernel):
    kernel: Kernel
    _name = "normalize"

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self._unit()(x, y)

    def _entries(self, X: Points, Z: Points) -> Entries:
        return self._unit()._entries(X, Z)

    def _diagonal(self, X: Points) -> Float[Array, " n"]:
        return self._unit()._diagonal(X)

    def _unit(self) -> Kernel:
        return _UnitDiagonal(_factor_out_size(self.kernel)[0])


class _UnitDiagonal(Weighted):
    def _weights(self, X: Points) -> Float[Array, " n"]:
        return reciprocal(safe_sqrt(self.kernel._diagonal(X)))


class _Shrunk(Weighted):
    """k(x, y) exp(h(x) + h(y))."""

    log_weight: Any

    def _weights(self, X: Points) -> Float[Array, " n"]:
        return jnp.exp(self.log_weight(X))


class _UnitExponential(Exponential):
    """exp(k(x, y) − k(x, x)/2 − k(y, y)/2)."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        return jnp.exp(self.kernel(x, y) - 0.5 * self.kernel(x, x) - 0.5 * self.kernel(y, y))

    def _entries(self, X: Points, Z: Points) -> Entries:
        block = self.kernel._entries(X, Z)
        left, right = 0.5 * self.kernel._diagonal(X), 0.5 * self.kernel._diagonal(Z)
        return lambda rows, columns: jnp.exp(
            block(rows, columns) - left[rows][:, None] - right[columns][None, :]
        )

    def _diagonal(self, X: Points) -> Float[Array, " n"]:
        return jnp.exp(0 * self.kernel._diagonal(X))


def _factor_out_size(k: Kernel) -> tuple[Kernel, LogSize | None]:
    """A kernel t of moderate size and a function h with k(x, y) = t(x, y) exp(h(x) + h(y)).

    Normalising cancels exp(h), so the part that would overflow is never formed. `None` is h = 0.
    """
    match k:
        case Exponential():
            return _UnitExponential(k.kernel), lambda X: 0.5 * k.kernel._diagonal(X)
        case Polynomial():
            return (
                _factor_out_size(Power(replace(k, degree=1), k.degree))
                if k.degree > 1
                else (k, None)
            )
        case Power():
            base, log_size = _factor_out_size(k.kernel)
            excess = lambda X: 0.5 * jnp.log1p(base._diagonal(X))
            shrunk = _Shrunk(base, Split(lambda X: -excess(X)))
            return Power(shrunk, k.exponent), lambda X: k.exponent * _total([excess, log_size], X)
        case Scaled() | Weighted() | Mapped():
            inner, log_size = _factor_out_size(k.kernel)
            if log_size and isinstance(k, Mapped):
                return replace(k, kernel=inner), lambda X: log_size(k._map(X))
            return replace(k, kernel=inner), log_size
        case Product():
            factors, sizes = zip(*map(_factor_out_size, k.factors), strict=True)
            return replace(k, factors=factors), (lambda X: _total(sizes, X)) if any(sizes) else None
        case Sum():
            return _factor_out_of_sum(k)
    return k, None


def _factor_out_of_sum(k: Sum) -> tuple[Kernel, LogSize | None]:
    terms, sizes = zip(*map(_factor_out_size, k.terms), strict=True)
    if not any(sizes):
        return k, None

    def overall(X: Points) -> Array:
        each = jnp.stack([size(X) for size in sizes if size])
        return jax.nn.softplus(jax.nn.logsumexp(each, axis=0))

    def shrink(term: Kernel, size: LogSize | None) -> Kernel:
        return _Shrunk(term, Split(lambda X: (size(X) if size else 0) - overall(X)))

    return Sum(tuple(map(shrink, terms, sizes))), overall


def _total(sizes: Sequence[LogSize | None], X: Points) -> Array:
    return jnp.sum(jnp.stack([size(X) for size in sizes if size]), axis=0)


def normalize(k: Kernel) -> Kernel:
    """k(x, y) / √(k(x, x) k(y, y)), the cosine in feature space; 0 where k(x, x) is 0.

    >>> float(jk.normalize(jk.exp(jk.linear()))(100.0, 100.0))
    1.0
    """
    return Normalized(require_kernel(k))
