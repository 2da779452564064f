"""Multiplying a kernel by a number, without a new parameter."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp

from jaxkern._kernel.algebra import Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._parameters.parameter import Parameter
from jaxkern._parameters.stored import replace
from jaxkern._runtime.tracing import numerics

Rescale: TypeAlias = Callable[[Any], Kernel] | None  # It takes the logarithm of the factor.


def rescaled(k: Kernel, factor: Any) -> Kernel | None:
    """`factor * k` by a change of free amplitudes alone, or `None` if its structure has no way.

    The factor is positive, and may be traced. The result has the structure and dtypes of `k`. For
    a matrix kernel it may be one for each output; an amplitude that outputs share takes their mean.
    """
    rescale = Amplitudes()(k)
    xp = numerics()
    return rescale(xp.log(xp.squeeze(factor))) if rescale else None


def is_free_amplitude(parameter: Parameter) -> bool:
    return not parameter.frozen and (parameter.low, parameter.high) == (0, math.inf)


def shifted(amplitude: Parameter, shift: Any) -> Parameter:
    """A free amplitude times exp(shift). It holds a logarithm."""
    xp = numerics()
    return replace(
        amplitude, raw=xp.asarray(xp.asarray(amplitude.raw) + shift, amplitude.raw.dtype)
    )


class Amplitudes(Reading[Rescale]):
    """Every term of a sum needs a free amplitude, but only one factor of a product."""

    @functools.singledispatchmethod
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
        if not is_free_amplitude(scale := vars(k)["scale"]):
            return self.mapped(k, inner)

        def rescale(shift: Any) -> Kernel:
            if inner and jnp.ndim(shift) and k.is_matrix:
                return replace(k, kernel=inner(shift))
            return replace(k, scale=shifted(scale, numerics().mean(shift)))

        return rescale

    def power(self, k: Power, inner: Rescale) -> Rescale:
        if not inner or not k.exponent:
            return None
        return lambda shift: replace(k, kernel=inner(shift / k.exponent))

    def mapped(self, k: Kernel, inner: Rescale) -> Rescale:
        return (lambda shift: replace(k, kernel=inner(shift))) if inner else None

    weighted = mapped
