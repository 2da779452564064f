"""The strongest wave in values at uneven times."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._kernel.base import Scalar
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled

_FREQUENCIES = 2048


@compiled
def strongest_wave(
    times: Float[Array, " n"], y: Float[Array, " n"], weights: Float[Array, " n"]
) -> tuple[Scalar, Float[Array, " n"]]:
    """The frequency at the peak of the periodogram, less a cubic trend, and `y` less that wave."""
    span, roots = jnp.ptp(times), jnp.sqrt(weights)
    t = times / span

    def less(columns: Array, y: Array) -> Array:
        basis = jnp.linalg.qr(roots[:, None] * columns)[0]
        return y - dot(basis, dot(basis.T, roots * y)) / jnp.where(roots > 0, roots, 1)

    y = less(jnp.vander(t, 4), y)
    # From two cycles in all to one in two rows, and fine enough to land within a peak.
    most = jnp.minimum(jnp.sum(weights > 0, dtype=t.dtype) / 2, _FREQUENCIES / 4)
    cycles = jnp.linspace(2, most, _FREQUENCIES)

    def power(rows: Array) -> Array:
        angles = 2 * math.pi * cycles[rows, None] * t[None, :]
        return dot(jnp.cos(angles), weights * y) ** 2 + dot(jnp.sin(angles), weights * y) ** 2

    peak = cycles[jnp.argmax(map_blocks(power, _FREQUENCIES, 256))]
    angles = 2 * math.pi * peak * t
    return peak / span, less(jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1), y)
