"""Multiplying a kernel by a number, without a new parameter."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp

from jaxkern._kernel.algebra import Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._parameters.stored import replace

Rescale: TypeAlias = Callable[[Any], Kernel] | None  # It takes the logarithm of the factor.


def rescaled(k: Kernel, factor: Any) -> Kernel | None:
    """`factor * k` by a change of free amplitudes alone, or `None` if its structure has no way.

    The factor is positive, and may be traced. The result has the structure and dtypes of `k`.
    """
    rescale = _Amplitudes()(k)
    return rescale(jnp.log(factor)) if rescale else None


class _Amplitudes(Reading[Rescale]):
    """Every term of a sum needs a free amplitude, but only one factor of a product."""

    def leaf(self, k: Kernel) -> Rescale:
        return None

    def sum(self, k: Sum, terms: list[Any]) -> Rescale:
        if not all(terms):
            return None
        return lambda shift: replace(k, terms=tuple(term(shift) for term in terms))

    def product(self, k: Product, factors: list[Any]) -> Rescale:
        if not any(factors):
            return None
        i = list(map(bool, factors)).index(True)
        before, after = k.factors[:i], k.factors[i + 1 :]
        return lambda shift: replace(k, factors=(*before, factors[i](shift), *after))

    def scaled(self, k: Scaled, inner: Rescale) -> Rescale:
        scale = vars(k)["scale"]
        if scale.frozen or (scale.low, scale.high) != (0, math.inf):
            return self.mapped(k, inner)
        shifted = lambda shift: (scale.raw + shift).astype(scale.raw.dtype)  # It holds a logarithm.
        return lambda shift: replace(k, scale=replace(scale, raw=shifted(shift)))

    def power(self, k: Power, inner: Rescale) -> Rescale:
        if not inner or not k.exponent:
            return None
        return lambda shift: replace(k, kernel=inner(shift / k.exponent))

    def mapped(self, k: Kernel, inner: Rescale) -> Rescale:
        return (lambda shift: replace(k, kernel=inner(shift))) if inner else None

    weighted = mapped
