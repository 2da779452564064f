"""A few points at which the field is inferred from all rows, to carry the long range.

Inside a gap in the data the nearest rows all lie on one side, and say little. So some landmarks go
into the widest gaps, where each gathers the evidence of the whole rim.
"""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._data.system import System
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import entries, gram_diagonal, gram_matrix
from jaxkern._points.precision import is_floating
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import device_in_use, sized
from jaxkern._runtime.memory import Area
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.solvers._vecchia.metric import coordinates

_MOST_LANDMARKS, _FEWEST_AFFORDABLE, _ROWS_PER_LANDMARK = 256, 64, 8
_CANDIDATES_PER_GAP = 32


def count_landmarks(rows: int, dtype: np.dtype) -> int:
    """The features of all rows are held at once, so there are fewer where memory is short."""
    affordable = max(_FEWEST_AFFORDABLE, int(device_in_use().budget / (2 * rows * dtype.itemsize)))
    return max(2, min(_MOST_LANDMARKS, rows // _ROWS_PER_LANDMARK, affordable))


class Landmarks(eqx.Module):
    """Points, and the Cholesky factor of their Gram matrix."""

    points: Points
    is_used: Bool[Array, " M"]  # Absent rows call for no landmarks.
    prior: Triangle

    @classmethod
    def of(cls, system: System, order: Int[Array, " n"]) -> Self:
        """Every other one lies in a gap, if the points are vectors. The rest are random rows."""
        k, size = system.kernel, count_landmarks(system.rows, system.dtype)
        points = take(system.points, order[jnp.arange(size)])
        is_used = jnp.arange(size) < jnp.sum(system.present()) // _ROWS_PER_LANDMARK
        held = stop_gradient(system)
        if (rows := coordinates(held.kernel, held.points, system.dtype)) is not None:
            candidates = _candidates(system, _CANDIDATES_PER_GAP * _MOST_LANDMARKS // 2)
            picks, is_gap = _widest_gaps(held, rows, stop_gradient(candidates), size)

            def placed(row: Array, gap: Array) -> Array:
                is_own = is_gap.reshape(-1, *[1] * (row.ndim - 1))
                return row.at[1::2].set(jnp.where(is_own, gap[picks], row[1::2]))

            points = jax.tree.map(placed, points, candidates)
        matrix = gram_matrix(k, points, None, system.dtype)
        # Seeing the landmarks through a little noise changes what they carry, and not the model.
        noise = float(jnp.finfo(system.dtype).eps) ** 0.4 * jnp.diagonal(matrix)
        is_used &= noise > 0
        matrix = jnp.where(is_used[:, None] & is_used[None, :], matrix, 0)
        prior = CholeskyFactors(matrix + jnp.diag(jnp.where(is_used, noise, 1)))
        return cls(points, is_used, prior.triangle)

    def features(self, k: Kernel, X: Points) -> Float[Array, "n M"]:
        """Their inner products are the part of `k` that the landmarks explain."""
        dtype, every = self.prior.upper.dtype, jnp.arange(len(self.is_used))
        block = entries(k, X, self.points, dtype)
        cross = lambda rows: jnp.where(self.is_used[None], block(rows, every), 0)
        features = lambda rows: self.prior.whiten(cross(rows).T).T
        return _in_blocks(features, count(X), len(every), dtype)


def _candidates(system: System, size: int) -> Points:
    """Uniform in the box around the rows, or on the sphere if they all have one length."""
    generator, present = np.random.default_rng(0), system.present()

    def draw(part: Array) -> Array:
        rows = part.reshape(len(part), -1).astype(system.dtype)
        rows = jnp.where(present[:, None], rows, rows[None, jnp.argmax(present)])
        low, high = rows.min(axis=0, keepdims=True), rows.max(axis=0, keepdims=True)
        drawn = low + (high - low) * generator.random((size, rows.shape[1])).astype(system.dtype)
        if not is_floating(part):
            drawn = jnp.round(drawn)
        elif rows.shape[1] > 1:
            squares, own = jnp.sum(rows**2, axis=1), jnp.sum(drawn**2, axis=1, keepdims=True)
            is_sphere = jnp.all(jnp.abs(squares - 1) < 1e-3)
            drawn *= jax.lax.rsqrt(jnp.where(is_sphere & (own > 0), own, 1))
        return drawn.astype(part.dtype).reshape(size, *part.shape[1:])

    return jax.tree.map(draw, system.points)


def _widest_gaps(system: System, rows: Any, candidates: Points, size: int) -> tuple[Array, Array]:
    """Each is the candidate farthest from all rows and earlier picks, if the kernel takes any."""
    k, dtype, present = system.kernel, system.dtype, system.present()
    places: Any = coordinates(k, candidates, dtype)
    every, own = jnp.arange(system.rows), jnp.arange(count(candidates))
    nearest = lambda i: jnp.where(present[None], places.squared(i, rows, every), jnp.inf).min(1)
    room = _in_blocks(nearest, len(own), system.rows, dtype)
    is_valid = jnp.isfinite(gram_diagonal(k, candidates, dtype)) & jnp.isfinite(room)

    def pick(room: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.argmax(room)
        return jnp.fmin(room, places.squared(best[None], places, own)[0]), (best, room[best] > 0)

    return jax.lax.scan(pick, jnp.where(is_valid, room, 0), length=size // 2)[1]


def _in_blocks(fn: Callable[[Array], Array], rows: int, width: int, dtype: np.dtype) -> Array:
    cpu, accelerator = (min(rows, max(1, area // width)) for area in Area.of(dtype.itemsize))
    return sized(lambda size: map_blocks(fn, rows, size), cpu=cpu, accelerator=accelerator)
