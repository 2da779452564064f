"""The adaptive factorized Nyström preconditioner (Zhao et al., 2024).

With a small penalty a low-rank preconditioner alone fails. This one factors a block of landmarks
exactly, and gives the Schur complement a sparse inverse Cholesky factor in which each row is
conditioned on its nearest earlier neighbours. It sees the matrix only through blocks of entries.
"""

import dataclasses
import functools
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
from jaxkern._runtime.device import device_in_use, is_accelerator_route
from jaxkern._runtime.memory import Area
from jaxkern._runtime.mesh import Devices

_MOST_LANDMARKS, _MOST_NEIGHBOURS = 2000, 96
_WORK_PER_PIECE, _ACCELERATOR_SPEED = 2e10, 200  # In operations. A piece takes about half a second.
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


class SetUp:
    """The stages of building one from off-diagonal `entries`, `area` of which it takes at a time.

    Call them within `devices.run`. Their rows count from the first that is not a landmark.
    """

    def __init__(self, entries: Callable[..., Array], diagonal: Array, devices: Devices, area: int):
        self.entries, self.devices, self.area = entries, devices, area
        self.n, self.dtype = len(diagonal), diagonal.dtype
        self.m, self.k = Size.for_rows(self.n, self.dtype.itemsize)
        self.order = jnp.asarray(np.random.default_rng(0).permutation(self.n), jnp.int32)
        # This keeps the factors definite under rounding. It changes the speed, not the solution.
        jitter = 8 * math.sqrt(self.m + self.k) * float(jnp.finfo(self.dtype).eps)
        self.diagonal = jnp.where(diagonal > 0, diagonal, 1)[self.order] * (1 + jitter)
        self.shard = max(1, math.ceil((self.n - self.m) / devices.count))

    def whole(self) -> Preconditioner:
        (root, log_det), rows = self.corner(), self.shard * self.devices.count
        panel = self.panel(root, jnp.zeros((), int), rows)
        own = self.devices.index() * self.shard + jnp.arange(self.shard)
        return self.joined(root, log_det, panel, *self.sparse_rows(panel, own))

    def corner(self) -> tuple[Float[Array, "m m"], Float[Array, ""]]:
        """The inverse Cholesky factor of the landmarks' block, and that block's log det."""
        rows = lambda rows: self._block(rows, jnp.arange(self.m))
        corner = CholeskyFactors(map_blocks(rows, self.m, self.area // self.m))
        return corner.triangle.whitening(), corner.log_determinant()

    def panel(self, root: Array, start: Array, rows: int) -> Float[Array, "rows own_landmarks"]:
        m, own = self.m, self.devices.own_rows(root)
        project = lambda rows: dot(self._block(m + start + rows, jnp.arange(m)), own.T)
        return _rows_in_place(project, (rows, len(own)), self.dtype, self.area // m)

    def sparse_rows(self, panel: Array, rows: Array) -> tuple[Array, Array]:
        """Their neighbours, and their values in the sparse factor."""
        m, k, devices, scale = self.m, self.k, self.devices, jax.lax.rsqrt(self.diagonal)

        def correlations(i: Array, j: Array) -> Array:
            return self._block(m + i, m + j) * scale[m + i, None] * scale[None, m + j]

        def schur_complements(rows: Array) -> Array:
            product = lambda rows: dot(panel[rows], panel[rows].T)
            explained = devices.sum_own_rows(sparse_factor.map_small(product, devices.join(rows)))
            return jax.vmap(self._block)(m + rows, m + rows) - explained

        group = self.area // (k + 1) ** 2
        if is_accelerator_route():  # It gathers the panel's rows for the whole group at once.
            most = _GATHERED_BLOCKS * Area.of(self.dtype.itemsize).accelerator
            group = min(group, most // ((k + 1) * m))
        near = nearest_earlier(correlations, self.n, rows, k, self.area)
        factors = sparse_factor.inverse_factor(schur_complements, near, group // devices.count)
        # If rounding spoils a neighbourhood, its row is only scaled.
        scaled = jnp.pad(scale[m + rows, None], [(0, 0), (k, 0)])
        factors = jnp.where(jnp.isfinite(factors).all(axis=1, keepdims=True), factors, scaled)
        return jnp.maximum(near, 0), jnp.where((m + rows < self.n)[:, None], factors, 0)

    def joined(self, root: Array, log_det: Array, panel: Array, *sparse: Array) -> Preconditioner:
        pivots = sparse[1][:, -1]
        log_det -= 2 * self.devices.sum(jnp.sum(jnp.log(jnp.where(pivots == 0, 1, pivots))))
        return Preconditioner(self.order, root, panel, sparse[0], sparse[1], log_det, self.devices)

    def _block(self, rows: Array, columns: Array) -> Array:
        """In the new order. Rows past the end stand for the last."""
        rows, columns = jnp.minimum(rows, self.n - 1), jnp.minimum(columns, self.n - 1)
        values = self.entries(self.order[rows], self.order[columns])
        return jnp.where(rows[:, None] == columns[None, :], self.diagonal[rows][:, None], values)


def in_pieces(stage: Callable[..., Any], n: int, dtype: np.dtype) -> Preconditioner:
    """`SetUp.whole` on one device, in short programs, so that Ctrl-C leaves little running.

    `stage(method, *arguments)` runs one method of the `SetUp`, compiled.
    """
    (m, k), (root, log_det) = Size.for_rows(n, dtype.itemsize), stage(SetUp.corner)
    work = _WORK_PER_PIECE * (_ACCELERATOR_SPEED if device_in_use().is_accelerator else 1)
    pieces = Blocks.of(rest := max(1, n - m), int(work / (2 * m * k * k + 100 * n)))
    starts = np.minimum(np.arange(pieces.number) * pieces.size, rest - pieces.size)

    def filled(piece: Callable[[Any], Any]) -> Any:
        whole = None
        for start in starts:
            found = jax.block_until_ready(piece(start))
            empty = lambda part: jnp.zeros_like(part, shape=(rest, part.shape[1]))
            whole = _written(jax.tree.map(empty, found) if whole is None else whole, found, start)
        return whole

    panel = filled(lambda start: stage(SetUp.panel, root, start, pieces.size))
    sparse = filled(lambda start: stage(SetUp.sparse_rows, panel, start + np.arange(pieces.size)))
    return dataclasses.replace(stage(SetUp.joined, root, log_det, None, *sparse), panel=panel)


@functools.partial(jax.jit, donate_argnums=0)
def _written(whole: Any, piece: Any, start: Array) -> Any:
    write = lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, start, 0)
    return jax.tree.map(write, whole, piece)


def _rows_in_place(
    fn: Callable[[Array], Array], shape: tuple[int, int], dtype: np.dtype, largest: int
) -> Array:
    """As `map_blocks`, without the copy that trims the padding: the last block overlaps."""
    total, number, size = Blocks.of(shape[0], largest)

    def fill(index: Array, whole: Array) -> Array:
        top = jnp.minimum(index * size, total - size)
        return jax.lax.dynamic_update_slice_in_dim(whole, fn(top + jnp.arange(size)), top, 0)

    return jax.lax.fori_loop(0, number, fill, jnp.zeros(shape, dtype))
