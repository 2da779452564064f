"""The adaptive factorized Nyström preconditioner (Zhao et al., 2024).

With a small penalty a low-rank preconditioner alone fails. This one factors a block of landmarks
exactly, and gives the Schur complement a sparse inverse Cholesky factor in which each row is
conditioned on its nearest earlier neighbours. It sees the matrix only through blocks of entries.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._linalg import sparse_factor
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.neighbours import nearest_earlier
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, map_blocks
from jaxkern._runtime.device import device_in_use, is_accelerator_route, sized
from jaxkern._runtime.memory import Area
from jaxkern._runtime.mesh import Devices

_MOST_LANDMARKS, _MOST_NEIGHBOURS = 2000, 96
_FEWEST_ROWS_FOR_TWO_ROUTES = 2048  # Below this, tracing a second route costs more than it saves.
_GATHERED_BLOCKS = 4  # The rows of the panel that a group of neighbourhoods gathers, in blocks.
_CPU_WORKING_BLOCKS, _ACCELERATOR_WORKING_BLOCKS = 128, 16  # Bounds on what the set-up holds.


class Size(NamedTuple):
    """The numbers of landmarks, and of neighbours for each other row."""

    landmarks: int
    neighbours: int

    @classmethod
    def for_rows(cls, n: int, itemsize: int) -> "Size":
        """It does not depend on the mesh, so that results do not either."""
        affordable = int(device_in_use().budget / (3 * n * itemsize))
        landmarks = min(_MOST_LANDMARKS, 10 * math.isqrt(n), n // 8, affordable)
        neighbours = min(_MOST_NEIGHBOURS, math.isqrt(n) // 2, affordable)
        # With the row itself, the neighbours fill whole vector registers.
        return cls(max(1, landmarks), max(1, neighbours // 8) * 8 - 1)

    def peak_bytes(self, n: int, itemsize: int, device_count: int) -> float:
        """A bound on the memory of each device during the set-up, its result included."""
        area, (m, k) = Area.of(itemsize), self
        working = _CPU_WORKING_BLOCKS * area.cpu
        if device_in_use().is_accelerator:
            working = _ACCELERATOR_WORKING_BLOCKS * area.accelerator
        # The neighbours and the factors are each held up to three times, as padding is trimmed.
        return itemsize * (n * (m + 6 * (k + 1)) / device_count + 8 * n + 4 * m * m + working)


class Preconditioner(eqx.Module):
    """A matrix W for which W A Wᵀ is near the identity.

    Over a mesh, `panel` is split by landmarks, and the sparse factor by rows.
    """

    order: Int[Array, " n"]  # The landmarks, and then the rest.
    root: Float[Array, "m m"]  # The inverse Cholesky factor of the landmark block.
    panel: Float[Array, "devices*rest own_landmarks"]
    neighbours: Int[Array, "rest k"]
    factors: Float[Array, "rest k"]  # The last column is the diagonal.
    log_determinant: Float[Array, ""]  # That of (WᵀW)⁻¹.
    devices: Devices = eqx.field(static=True)

    @classmethod
    def shards(cls, devices: Devices) -> Any:
        """Which fields are split over the devices."""
        return cls(False, False, True, True, True, False, devices)  # type: ignore[arg-type]

    def __call__(self, r: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.transposed(self.whiten(r))

    def whiten(self, r: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """W r."""
        head, tail = self._halves(r[self.order])
        head = dot(self.root, head)
        return jnp.concatenate([head, self._on_shards(_whiten_tail, head, tail)])[: len(r)]

    def transposed(self, t: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """Wᵀ t."""
        head, tail = self._halves(t)
        explained, tail = self._on_shards(_spread_tail, tail)
        ordered = jnp.concatenate([dot(self.root.T, head - explained[: len(head)]), tail])
        return jnp.zeros_like(t).at[self.order].set(ordered[: len(t)], unique_indices=True)

    def _halves(self, values: Array) -> tuple[Array, Array]:
        m = len(self.root)
        return values[:m], jnp.pad(values[m:], [(0, m + len(self.factors) - len(values)), (0, 0)])

    def _on_shards(self, fn: Callable[..., Any], *whole: Array) -> Any:
        shards = (self.panel, self.neighbours, self.factors)
        return self.devices.run(lambda whole, own: fn(self.devices, *own, *whole), whole, shards)


def _whiten_tail(
    devices: Devices, panel: Array, neighbours: Array, factors: Array, head: Array, tail: Array
) -> Array:
    left = tail - devices.sum(dot(panel, devices.own_rows(head)))
    return devices.join(sparse_factor.multiply(neighbours, factors, left))


def _spread_tail(
    devices: Devices, panel: Array, neighbours: Array, factors: Array, tail: Array
) -> tuple[Array, Array]:
    own = sparse_factor.multiply_transposed(neighbours, factors, devices.own_rows(tail), len(tail))
    spread = devices.sum(own)
    return devices.join(dot(spread.T, panel).T), spread


def precondition(
    entries: Callable[[Array, Array], Array],
    diagonal: Float[Array, " n"],
    devices: Devices,
    area: Area,
) -> Preconditioner:
    """Within `devices.run`, build it from the off-diagonal `entries`, `area` of them at a time."""
    build = lambda area: _build(entries, diagonal, devices, area)
    if len(diagonal) < _FEWEST_ROWS_FOR_TWO_ROUTES:
        return build(min(area))
    return sized(build, cpu=area.cpu, accelerator=area.accelerator)


def _build(
    entries: Callable[[Array, Array], Array], diagonal: Array, devices: Devices, area: int
) -> Preconditioner:
    n, dtype = len(diagonal), diagonal.dtype
    m, k = Size.for_rows(n, dtype.itemsize)
    order = jnp.asarray(np.random.default_rng(0).permutation(n), jnp.int32)
    # This keeps the factors definite under rounding. It changes the speed, not the solution.
    jitter = 8 * math.sqrt(m + k) * float(jnp.finfo(dtype).eps)
    diagonal = jnp.where(diagonal > 0, diagonal, 1)[order] * (1 + jitter)
    scale = jax.lax.rsqrt(diagonal)

    def block(rows: Array, columns: Array) -> Array:
        """In the new order. Rows past the end stand for the last."""
        rows, columns = jnp.minimum(rows, n - 1), jnp.minimum(columns, n - 1)
        is_diagonal = rows[:, None] == columns[None, :]
        return jnp.where(is_diagonal, diagonal[rows][:, None], entries(order[rows], order[columns]))

    landmarks = jnp.arange(m)
    corner = CholeskyFactors(map_blocks(lambda rows: block(rows, landmarks), m, area // m))
    root = corner.triangle.whiten(jnp.eye(m, dtype=dtype))

    # From here on, rows count from the first that is not a landmark.
    shard = max(1, math.ceil((n - m) / devices.count))
    own_root, own_rows = devices.own_rows(root), devices.index() * shard + jnp.arange(shard)
    project = lambda rows: dot(block(m + rows, landmarks), own_root.T)
    panel = _rows_in_place(project, (shard * devices.count, len(own_root)), dtype, area // m)

    def correlations(rows: Array, columns: Array) -> Array:
        return block(m + rows, m + columns) * scale[m + rows, None] * scale[None, m + columns]

    def schur_complements(rows: Array) -> Array:
        product = lambda rows: dot(panel[rows], panel[rows].T)
        explained = devices.sum_own_rows(sparse_factor.map_small(product, devices.join(rows)))
        return jax.vmap(block)(m + rows, m + rows) - explained

    group = area // (k + 1) ** 2
    if is_accelerator_route():  # It gathers the panel's rows for the whole group at once.
        group = min(group, _GATHERED_BLOCKS * Area.of(dtype.itemsize).accelerator // ((k + 1) * m))
    neighbours = nearest_earlier(correlations, n, own_rows, k, area)
    factors = sparse_factor.inverse_factor(schur_complements, neighbours, group // devices.count)
    # If rounding spoils a neighbourhood, its row is only scaled.
    scaled = jnp.pad(scale[m + own_rows, None], [(0, 0), (k, 0)])
    factors = jnp.where(jnp.isfinite(factors).all(axis=1, keepdims=True), factors, scaled)
    is_row = m + own_rows < n
    log_pivots = devices.sum(jnp.sum(jnp.log(jnp.where(is_row, factors[:, -1], 1))))
    log_determinant = corner.log_determinant() - 2 * log_pivots
    neighbours, factors = jnp.maximum(neighbours, 0), jnp.where(is_row[:, None], factors, 0)
    return Preconditioner(order, root, panel, neighbours, factors, log_determinant, devices)


def _rows_in_place(
    fn: Callable[[Array], Array], shape: tuple[int, int], dtype: np.dtype, largest: int
) -> Array:
    """As `map_blocks`, without the copy that trims the padding: the last block overlaps."""
    total, number, size = Blocks.of(shape[0], largest)

    def fill(index: Array, whole: Array) -> Array:
        top = jnp.minimum(index * size, total - size)
        return jax.lax.dynamic_update_slice_in_dim(whole, fn(top + jnp.arange(size)), top, 0)

    return jax.lax.fori_loop(0, number, fill, jnp.zeros(shape, dtype))
