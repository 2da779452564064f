"""Series Σ wₙ Rₙ(1 − 2t) on 0 ≤ t ≤ 1, where Rₙ is a Jacobi polynomial with Rₙ(1) = 1.

With t = sin²(θ/2) for an angle θ, close points keep their digits and every derivative is finite.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.device import sized

_NODES_PER_PIECE = {4: 10, 8: 18}  # Enough to leave only rounding, by the size of a float.
_DEGREES_PER_LAUNCH = 8


def series(
    weights: Float[Array, " terms"], alpha: float, beta: float, t: Array, unroll: int = 1
) -> Array:
    """The sum by the three-term recurrence, written for the differences Rₙ₊₁ − Rₙ."""
    n, both = np.arange(1, len(weights), dtype=float), alpha + beta
    ahead = 2 * (n + alpha + 1) * (n + both + 1) / ((2 * n + both + 1) * (2 * n + both + 2))
    behind = 2 * n * (n + beta) / ((2 * n + both) * (2 * n + both + 1))
    ahead, behind = np.append(2 * (alpha + 1) / (both + 2), ahead), np.append(0, behind)
    factors = jnp.asarray(np.stack([behind / ahead, 2 / ahead], axis=1), t.dtype)

    def add_degree(state: tuple[Array, ...], row: Array) -> tuple[tuple[Array, ...], None]:
        (total, value, change), (weight, keep, pull) = state, row
        change = keep * change - pull * t * value
        return (total + weight * value, value + change, change), None

    @jax.checkpoint  # A gradient then keeps about √terms arrays.
    def add_degrees(state: tuple[Array, ...], rows: Array) -> tuple[tuple[Array, ...], None]:
        (total, *rest), zero = state, jnp.zeros_like(t)
        part, *rest = jax.lax.scan(add_degree, (zero, *rest), rows, unroll=unroll)[0]
        return (total + part, *rest), None  # Summed apart, small terms are not rounded away.

    blocks = Blocks.of(len(weights), math.isqrt(len(weights)))
    rows = blocks.split(jnp.concatenate([weights[:, None], factors], axis=1))
    start = jnp.zeros_like(t), jnp.ones_like(t), jnp.zeros_like(t)
    return jax.lax.scan(add_degrees, start, rows)[0][0]


def evaluator(
    weights: Float[Array, " terms"], alpha: float, beta: float, uses: int
) -> Callable[[Array], Array]:
    """The series as a function of t, by the cheaper route for that number of `uses`.

    On a piece of half a wavelength of its last term, the series equals a polynomial of low degree
    to within rounding. A table of those makes the cost of a use independent of the terms.
    """
    pieces, order = max(len(weights), 8), _NODES_PER_PIECE[weights.dtype.itemsize]
    if uses <= pieces * order or len(weights) <= order:
        return lambda t: series(weights, alpha, beta, t)
    edges = np.sin(np.linspace(0, np.pi / 2, pieces + 1)) ** 2
    angles = np.pi * (np.arange(order) + 0.5) / order
    nodes: Any = edges[:-1] + np.diff(edges) * (1 + np.cos(angles))[:, None] / 2
    transform = np.cos(np.outer(np.arange(order), angles)) * 2 / order
    transform[0] /= 2
    nodes, transform, starts, scales = (
        jnp.asarray(array, weights.dtype) for array in (nodes, transform, edges, 2 / np.diff(edges))
    )
    at_nodes = functools.partial(series, weights, alpha, beta, nodes)
    values = sized(at_nodes, cpu=1, accelerator=_DEGREES_PER_LAUNCH)
    chebyshev = dot(transform, values - values[:1]).at[0].add(values[0])

    def interpolate(t: Array) -> Array:
        angle = jnp.arcsin(jnp.sqrt(jnp.clip(jax.lax.stop_gradient(t), 0, 1)))
        piece = jnp.clip((angle * (2 * pieces / math.pi)).astype(jnp.int32), 0, pieces - 1)
        u = (t - starts[piece]) * scales[piece] - 1
        u += jax.lax.stop_gradient(jnp.clip(u, -1, 1) - u)
        later = latest = jnp.zeros_like(t)
        for coefficients in chebyshev[:0:-1]:  # Clenshaw's recurrence
            later, latest = coefficients[piece] + 2 * u * later - latest, later
        return chebyshev[0][piece] + u * later - latest

    return interpolate
