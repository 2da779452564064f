"""Any activation, through its Hermite coefficients.

For normal u and v of correlation ρ, E f(u)f(v) = Σ aₖ bₖ ρᵏ, where a and b are the coefficients of
f at the two deviations (Mehler's formula; Daniely, Frostig and Singer, 2016). So the quadrature is
for each point and not for each pair, and the sum is positive definite wherever it is cut.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import hold_function, one_number
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.neural._activations import Means, Nonlinear, Relu
from jaxkern.neural._layer import Layer
from jaxkern.neural._moments import Moments

_TERMS = 128
_REACH = 12.0  # In deviations. Beyond it, every term is below rounding.
_SMALL_VARIANCE, _STEIN_VARIANCE = 1e-8, 1e-4
LARGEST_TAIL = 1e-3  # The share of E f(u)² that the terms may miss.


class Activation(Nonlinear):
    """A kink at 0 would need thousands of terms, so its part is taken from ReLU's closed form."""

    function: Any
    footprint = 2 * _TERMS

    def means(self, moments: Moments, left: Array, right: Array) -> Means:
        dtype, covariance = left.dtype, moments.covariance
        one = lambda u: one_number(self.function(u), dtype, f"The function of {self}")
        phi, slope = jnp.vectorize(one), jnp.vectorize(jax.grad(one))
        least = jnp.asarray(math.sqrt(jnp.finfo(dtype).tiny), dtype)
        kink = (slope(least) - slope(-least)) ** 2
        nodes, weights, basis = (jnp.asarray(table, dtype) for table in _rule())
        over_nodes = functools.partial(jnp.tensordot, axes=(0, 1), precision="highest")

        def expanded(variance: Array) -> tuple[Array, ...]:
            """For φ and φ′: their coefficients, ReLU's, whether they miss little; the deviation."""
            # A deviation has no derivative at 0, so there the series is taken at a small one.
            is_zero = variance < float(jnp.finfo(dtype).eps) ** 1.5
            deviation = jnp.sqrt(variance + _SMALL_VARIANCE * is_zero.astype(dtype))[None]
            along = functools.partial(jnp.expand_dims, axis=range(1, deviation.ndim))
            t = along(nodes)
            values = jnp.stack([phi(t * deviation), slope(t * deviation)])
            own, square = over_nodes(basis, values), over_nodes(weights, values**2)
            scale = jnp.concatenate([deviation, jnp.ones_like(deviation)])
            ramp = over_nodes(basis, jnp.where(t > 0, jnp.stack([t, t**0]), 0)) * scale[None]
            missed = square - kink * scale**2 / 2 - jnp.sum(own**2 - kink * ramp**2, axis=0)
            # At a small variance φ(0) would swamp the other coefficients. Stein's lemma gives them.
            by_parts = own[:-1, 1] * deviation / jnp.sqrt(along(jnp.arange(1, _TERMS, dtype=dtype)))
            rest = jnp.where(variance[None] < _STEIN_VARIANCE, by_parts, own[1:, 0])
            at_zero = lambda mean, exact: mean + stop_gradient(jnp.where(is_zero, exact - mean, 0))
            own = own.at[:, 0].set(
                jnp.concatenate([at_zero(own[0, 0], one(0 * least))[None], rest])
            )
            ramp = ramp.at[0, 0].set(at_zero(ramp[0, 0], 0))
            return own, ramp, jnp.abs(missed) <= LARGEST_TAIL * square, deviation

        (a, ramp_a, ok_a, u), (b, ramp_b, ok_b, v) = expanded(left), expanded(right)
        terms, ok = a * b - kink * ramp_a * ramp_b, ok_a & ok_b
        correlation = covariance[None] * (1 / u * (1 / v))
        # From JAX 0.12, the gradient of jnp.polyval holds all the terms once for each term.
        horner = lambda total, term: (total * correlation + term, None)
        start = jnp.zeros_like(terms[0] * correlation)
        values, slopes = jax.lax.scan(horner, start, terms, reverse=True)[0]
        ramp_values, ramp_slopes, _ = Relu().means(moments, left, right)
        values, slopes = values + kink * ramp_values, slopes + kink * ramp_slopes
        return poisoned(values, ok[0]), poisoned(slopes, ok[1]), None

    def __repr__(self) -> str:
        return call("activation", self.function)


@functools.cache
def _rule() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Normal nodes, weights, and weighted Hermite polynomials. Each half has its own rule."""
    half, weights = np.polynomial.legendre.leggauss(_TERMS)
    nodes = np.concatenate([half - 1, half + 1]) * _REACH / 2
    weights = np.tile(weights, 2) * _REACH / 2 * np.exp(-(nodes**2) / 2) / math.sqrt(2 * math.pi)
    norms = np.sqrt(scipy.special.factorial(np.arange(_TERMS)))
    polynomials = np.polynomial.hermite_e.hermevander(nodes, _TERMS - 1) / norms
    return nodes, weights, weights[:, None] * polynomials


def activation(fn: Callable[[Array], Array]) -> Layer:
    """Any function of one number as an activation, by quadrature. It may have a kink at 0.

    The error is near rounding for a smooth `fn` and units of variance about 1. It grows with the
    variance, and where it would pass 0.1% the kernel raises an `InputError`.

    >>> k = jk.neural.nngp(jk.neural.dense(), jk.neural.activation(jnp.tanh))
    >>> round(float(k(1.0, 1.0)), 4)
    0.3943
    """
    return Activation(hold_function(fn, "fn"))
