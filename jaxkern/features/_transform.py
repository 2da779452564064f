"""The spectral density of any stationary kernel on the line, by numerical integration."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._kernel.base import Kernel

_INTERVALS = 2**16  # With `_REACH`, neighbouring distances then differ by 0.04%.
_REACH = 1e12  # In units of the distance at which the kernel first changes.
# Tests of the kernel, as fractions of its values. They are loose enough to pass in float32.
_LARGEST_TAIL = 1e-5  # At the end of the grid.
_LARGEST_DRIFT = 1e-3  # When both points are shifted.
_LARGEST_GRID_ERROR = 1e-3  # From the line between its neighbours.


def cosine_transform(
    k: Kernel, shape: tuple[int, ...], dtype: np.dtype
) -> tuple[Callable[[Array], Array], dict[str, Array]]:
    """ω ↦ (1/π) ∫₀^∞ k(t, 0) cos ωt dt, and for each possible fault whether it is absent.

    The grid widens geometrically, to follow heavy tails. The broken line through the values is
    integrated exactly (Filon's rule), so high frequencies need no finer grid.
    """
    pairs = jax.vmap(lambda x, y: k(x.reshape(shape), y.reshape(shape)))
    profile = lambda t: pairs(t, jnp.zeros_like(t))
    probes = jnp.asarray([0, *2 ** np.arange(-50, 50, 0.5)], dtype)
    probed = profile(probes)
    has_changed = jnp.abs(probed - probed[0]) > jnp.abs(probed[0]) / 2
    unit = jnp.where(has_changed.any(), probes[jnp.argmax(has_changed)], 1)
    t = unit * jnp.asarray(np.sinh(np.linspace(0, math.asinh(_REACH), _INTERVALS + 1)), dtype)
    values = profile(t)

    def broken_line(omega: Array, step: int) -> Array:
        edges, drops = t[::step], -jnp.diff(values[::step])
        middles, halves = (edges[1:] + edges[:-1]) / 2, jnp.diff(edges) / 2
        sinc = lambda lengths: jnp.sinc(omega[0] * lengths / math.pi)
        return jnp.sum(drops * middles * sinc(middles) * sinc(halves)) / math.pi

    peak = jnp.max(jnp.abs(values))
    offsets = unit * jnp.asarray([0.0, 0.37, 0.81, 1.3], dtype)
    starts = unit * jnp.asarray([1.7, -0.6, 2.9, -4.1], dtype)
    moved = jnp.stack([pairs(starts + offsets, starts), pairs(starts, starts + offsets)])
    bends = jnp.abs(values[1::2] - (values[:-1:2] + values[2::2]) / 2)
    conditions = {
        "does not depend on x − y alone": jnp.all(
            jnp.abs(moved - profile(offsets)[None, :]) <= _LARGEST_DRIFT * peak
        ),
        "fails to decay, or oscillates too long to integrate": (
            jnp.all(jnp.abs(values[-100:]) <= _LARGEST_TAIL * peak)
            & (jnp.mean(bends) <= _LARGEST_GRID_ERROR * jnp.mean(jnp.abs(values)))
        ),
    }
    # The error goes as the square of the spacing, so Richardson extrapolation cancels it.
    return lambda omega: (4 * broken_line(omega, 1) - broken_line(omega, 2)) / 3, conditions
