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

from jaxkern._linalg.derivatives import derivative_of
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import hold_function, one_number
from jaxkern._runtime.guarded import poisoned, reciprocal, safe_sqrt
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.neural._activations import Means, Nonlinear, Relu
from jaxkern.neural._layer import Layer
from jaxkern.neural._moments import Moments

_TERMS = 128
_REACH = 12.0  # In deviations. Beyond it, every term is below rounding.
_SMALL_VARIANCE = 1e-8
LARGEST_TAIL = 1e-3  # The share of E f(u)² that the terms may miss.


class Activation(Nonlinear):
    """A kink at 0 would need thousands of terms, so its part is taken from ReLU's closed form."""

    function: Any
    footprint = 2 * _TERMS

    def means(self, moments: Moments, left: Array, right: Array) -> Means:
        # The series is in the deviations and their correlation, which have no derivatives at a
        # variance of 0. So there it is differentiated at one that is slightly larger.
        zero = float(jnp.finfo(left.dtype).eps) ** 1.5
        raised = (v + _SMALL_VARIANCE * (v < zero).astype(v.dtype) for v in (left, right))
        values, slopes, kink = _series(*stop_gradient((self, moments.covariance, left, right)))
        change = derivative_of(_series, self, moments.covariance, *raised)
        ramp_values, ramp_slopes, _ = Relu().means(moments, left, right)
        kink += change[2]
        return (
            values + change[0] + kink * ramp_values,
            slopes + change[1] + kink * ramp_slopes,
            None,
        )

    def __repr__(self) -> str:
        return call("activation", self.function)


def _series(layer: Activation, covariance: Array, left: Array, right: Array) -> tuple[Array, ...]:
    """The two means without the part that is a multiple of ReLU's, and that multiple."""
    dtype = left.dtype
    one = lambda u: one_number(layer.function(u), dtype, f"The function of {layer}")
    phi, slope = jnp.vectorize(one), jnp.vectorize(jax.grad(one))
    least = jnp.asarray(math.sqrt(jnp.finfo(dtype).tiny), dtype)
    kink = (slope(least) - slope(-least)) ** 2
    nodes, weights, basis = (jnp.asarray(table, dtype) for table in _rule())
    orders = jnp.arange(1, _TERMS, dtype=dtype)
    over_nodes = functools.partial(jnp.tensordot, axes=(0, 1), precision="highest")

    def expanded(variance: Array) -> tuple[Array, Array, Array]:
        """For φ and φ′: their coefficients, those of ReLU's, and whether they miss little."""
        deviation = safe_sqrt(variance)[None]
        t = jnp.expand_dims(nodes, range(1, deviation.ndim))
        # Without variance, the nodes still read the slopes on both sides of a kink.
        values = jnp.stack([phi(t * deviation), slope(t * jnp.maximum(deviation, least))])
        own, square = over_nodes(basis, values), over_nodes(weights, values**2)
        # At a small variance φ(0) would swamp the other coefficients. Stein's lemma gives them.
        by_parts = own[:-1, 1] * deviation / jnp.sqrt(jnp.expand_dims(orders, range(1, t.ndim)))
        own = own.at[1:, 0].set(jnp.where(variance[None] < 1e-4, by_parts, own[1:, 0]))
        scale = jnp.concatenate([deviation, jnp.ones_like(deviation)])
        ramp = over_nodes(basis, jnp.where(t > 0, jnp.stack([t, t**0]), 0)) * scale[None]
        missed = square - kink * scale**2 / 2 - jnp.sum(own**2 - kink * ramp**2, axis=0)
        return own, ramp, jnp.abs(missed) <= LARGEST_TAIL * square

    (a, ramp_a, ok_a), (b, ramp_b, ok_b) = expanded(left), expanded(right)
    inverse = reciprocal(safe_sqrt(left)) * reciprocal(safe_sqrt(right))
    terms, ok = a * b - kink * ramp_a * ramp_b, ok_a & ok_b
    values, slopes = jnp.polyval(terms[::-1], (covariance * inverse)[None], unroll=1)
    return poisoned(values, ok[0]), poisoned(slopes, ok[1]), kink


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
