"""Kernels between vectors of angles.

The heat kernel is a product over the angles. A Matérn kernel is a mixture of heat kernels, as
(1 + s)^(−p) ∝ ∫ exp(p v − (1 + s) eᵛ) dv, so its cost too is linear in the number of angles.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._parameters.matern_order import is_heat, smoothness, stored_order
from jaxkern._parameters.parameter import constrained
from jaxkern._points.coordinates import as_matrix, per_column
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Points, count
from jaxkern._runtime.arithmetic import dot, exp, log1p, logsumexp, softmax
from jaxkern._runtime.blocks import zero_carry
from jaxkern._spectra.eigenpairs import checked_terms, log_weights

_DEGREES, _DEGREES_ON_A_CIRCLE = 256, 2048
_TAIL = 27.0  # The mixture leaves out masses below about exp(−27).
_NODES_IF_LEARNED = 160


class Torus(Blockwise):
    """The Matérn kernel on a product of circles."""

    nu: Any
    lengthscale: Any
    terms: int | None = eqx.field(static=True)
    printed_name = "torus"

    def _mixture(self, d: int) -> tuple[Float[Array, " parts"], Float[Array, "d terms parts"]]:
        """The mass of each product kernel, and the cosine coefficients of its factors."""
        scales = per_column(self.lengthscale, d, "lengthscale")
        terms = self.terms or (_DEGREES_ON_A_CIRCLE if d == 1 else _DEGREES)
        degrees = jnp.arange(terms, dtype=scales.dtype)[None, :, None]
        scaled = (scales[:, None, None] * degrees) ** 2
        if d == 1 or is_heat(self.nu):
            log_masses, logs = jnp.zeros(1, scales.dtype), log_weights(scaled, self.nu, 1)
        else:
            v = _log_times(self.nu, d).astype(scales.dtype)
            log_masses = (self.nu + d / 2) * v - exp(v)
            logs = -scaled * exp(v)[None, None, :] / (2 * self.nu)
        logs += log1p(jnp.sign(degrees))  # n and −n
        log_masses += jnp.sum(logsumexp(logs, axis=1), axis=0)
        return softmax(log_masses), softmax(logs, axis=1)

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        X, Z = as_matrix(X, dtype), as_matrix(Z, dtype)
        masses, coefficients = self._mixture(X.shape[1])

        def block(rows: Array, columns: Array) -> Array:
            times = lambda product, angle: (product * _circles(*angle), None)
            angles = X[rows].T, Z[columns].T, coefficients
            ones = 1 + zero_carry(_circles, *(stack[0] for stack in angles))
            return dot(jax.lax.scan(jax.checkpoint(times), ones, angles)[0], masses)

        return block

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return jnp.ones(count(X), working_dtype(X, self))

    @property
    def highest_derivative(self) -> float:
        return smoothness(self.nu)


def _log_times(nu: Any, d: int) -> Array:
    """Even nodes for the integral over v, as many as the trapezoidal rule needs."""
    xp: Any = np if isinstance(nu, float) else jnp
    power = nu + d / 2
    fall = xp.minimum(_TAIL / nu + xp.sqrt(2 * _TAIL / nu), 25 + _TAIL / power)
    low, high = xp.log(nu) - fall, xp.log(power + _TAIL + xp.sqrt(2 * _TAIL * power))
    if xp is jnp:
        return jnp.linspace(*jax.lax.stop_gradient((low, high)), _NODES_IF_LEARNED)
    return jnp.asarray(
        np.linspace(low, high, math.ceil((high - low) * math.sqrt(12 + 1.6 * power)))
    )


def _circles(x: Array, z: Array, coefficients: Float[Array, "terms parts"]) -> Array:
    """Σₙ coefficients[n] cos n(x − z) for all pairs, with no cosine taken for each pair."""
    degrees = jnp.arange(len(coefficients), dtype=x.dtype)
    phases = jnp.outer(x, degrees), jnp.outer(z, degrees)
    waves = [[wave(phase) for phase in phases] for wave in (jnp.cos, jnp.sin)]
    if coefficients.shape[1] == 1:
        cosines, sines = (dot(left * coefficients.T, right.T) for left, right in waves)
        return (cosines + sines)[:, :, None]
    cosines, sines = (left[:, None, :] * right[None, :, :] for left, right in waves)
    return dot(cosines + sines, coefficients)


def torus(nu: Any, lengthscale: Any = 1.0, *, terms: int | None = None) -> Kernel:
    """The Matérn kernel, of variance 1, between vectors of d angles of period 2π.

    It is Σ w(‖n‖²) cos n·(x − y) over the integer vectors with every |nᵢ| < `terms`, and w as for
    `sphere`. `nu=inf` is the heat kernel, a periodised Gaussian. `lengthscale` is one number, or
    one for each angle. By default `terms` is 256, or 2,048 for one angle.

    >>> round(float(jk.manifolds.torus(np.inf, 0.5)(0.25, 2 * np.pi - 0.25)), 4)
    0.6065
    """
    scales = constrained(lengthscale, "lengthscale", 0.0)
    return Torus(stored_order(nu), scales, checked_terms(terms))
