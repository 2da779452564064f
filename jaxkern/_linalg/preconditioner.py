"""The adaptive factorized Nyström preconditioner.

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

from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, map_blocks
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.mesh import Devices

_MOST_LANDMARKS, _MOST_NEIGHBOURS = 2000, 96
_SEARCH_WIDTH = 4096


class Size(NamedTuple):
    landmarks: int
    neighbours: int

    @classmethod
    def for_rows(cls, n: int, itemsize: int) -> "Size":
        """It does not depend on the mesh, so that results do not either."""
        affordable = int(device_in_use().budget / (3 * n * itemsize))
        landmarks = min(_MOST_LANDMARKS, 10 * math.isqrt(n), n // 8, affordable)
        neighbours = min(_MOST_NEIGHBOURS, math.isqrt(n) // 2, affordable)
        return cls(
            max(1, landmarks), max(1, neighbours // 8) * 8 - 1
        )  # With the row itself, whole vectors.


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
    def shares(cls, devices: Devices) -> Any:
        """Which fields are split over the devices."""
        return cls(False, False, True, True, True, False, devices)  # type: ignore[arg-type]

    def __call__(self, r: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.transposed(self.whiten(r))

    def whiten(self, r: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """W r."""
        head, tail = self._halves(r[self.order])
        head = dot(self.root, head)
        return jnp.concatenate([head, self._on_shares(_whiten_tail, head, tail)])[: len(r)]

    def transposed(self, t: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """Wᵀ t."""
        head, tail = self._halves(t)
        explained, tail = self._on_shares(_spread_tail, tail)
        ordered = jnp.concatenate([dot(self.root.T, head - explained[: len(head)]), tail])
        return jnp.zeros_like(t).at[self.order].set(ordered[: len(t)], unique_indices=True)

    def _halves(self, values: Array) -> tuple[Array, Array]:
        m = len(self.root)
        return values[:m], jnp.pad(values[m:], [(0, m + len(self.factors) - len(values)), (0, 0)])

    def _on_shares(self, fn: Callable[..., Any], *whole: Array) -> Any:
        shares = (self.panel, self.neighbours, self.factors)
        return self.devices.run(lambda whole, own: fn(self.devices, *own, *whole), whole, shares)


def _whiten_tail(
    devices: Devices, panel: Array, neighbours: Array, factors: Array, head: Array, tail: Array
) -> Array:
    left = tail - devices.sum(dot(panel, devices.own_rows(head)))
    add = lambda total, slot: (total + slot[1][:, None] * left[slot[0]], None)
    zero = jnp.zeros((len(factors), tail.shape[1]), tail.dtype)
    return devices.join(jax.lax.scan(add, zero, (neighbours.T, factors.T))[0])


def _spread_tail(
    devices: Devices, panel: Array, neighbours: Array, factors: Array, tail: Array
) -> tuple[Array, Array]:
    own = devices.own_rows(tail)
    add = lambda total, slot: (total.at[slot[0]].add(slot[1][:, None] * own), None)
    spread = devices.sum(jax.lax.scan(add, jnp.zeros_like(tail), (neighbours.T, factors.T))[0])
    return devices.join(dot(spread.T, panel).T), spread


def precondition(
    entries: Callable[[Array, Array], Array],
    diagonal: Float[Array, " n"],
    devices: Devices,
    area: int,
) -> Preconditioner:
    """Within `devices.run`, build it from the off-diagonal `entries`, `area` of them at a time."""
    n, dtype = len(diagonal), diagonal.dtype
    m, k = Size.for_rows(n, dtype.itemsize)
    order = jnp.asarray(np.random.default_rng(0).permutation(n), jnp.int32)
    # This keeps the factors definite under rounding. It changes the speed, not the solution.
    slack = 8 * math.sqrt(m + k) * float(jnp.finfo(dtype).eps)
    diagonal = jnp.where(diagonal > 0, diagonal, 1)[order] * (1 + slack)

    def block(rows: Array, columns: Array) -> Array:
        """In the new order. Rows past the end stand for the last."""
        rows, columns = jnp.minimum(rows, n - 1), jnp.minimum(columns, n - 1)
        is_diagonal = rows[:, None] == columns[None, :]
        return jnp.where(is_diagonal, diagonal[rows][:, None], entries(order[rows], order[columns]))

    landmarks = jnp.arange(m)
    corner = CholeskyFactors(map_blocks(lambda rows: block(rows, landmarks), m, area // m))
    root = corner.triangle.whiten(jnp.eye(m, dtype=dtype))

    # Every device gets the same number of whole groups, so the padding also reaches the panel.
    group = max(1, min(area // (k + 1) ** 2, 16 * area // ((k + 1) * m)) // devices.count)
    groups = Blocks.of(max(1, math.ceil((n - m) / devices.count)), group)
    share = groups.number * groups.size

    own_root, first = devices.own_rows(root), devices.index() * share
    project = lambda rows: dot(block(m + rows, landmarks), own_root.T)
    panel = _rows_in_place(project, (share * devices.count, len(own_root)), dtype, area // m)
    nearest = lambda rows: _nearest_earlier(block, diagonal, m, first + rows, k, area)
    neighbours = map_blocks(nearest, share, area // min(n, _SEARCH_WIDTH))

    def factor_group(neighbours: Array) -> Array:
        rows = jnp.maximum(neighbours, 0)
        product = lambda rows: dot(panel[rows], panel[rows].T)
        products = jax.lax.platform_dependent(  # A CPU is fastest on one at a time, in its cache.
            devices.join(rows),
            cpu=lambda rows: jax.lax.map(product, rows),
            default=jax.vmap(product),
        )
        explained = devices.sum_own_rows(products)
        whole = jax.vmap(block)(m + rows, m + rows)
        return jax.vmap(_inverse_factor_row)(whole, explained, neighbours >= 0)

    factors = jax.lax.map(factor_group, neighbours.reshape(groups.number, groups.size, k + 1))
    is_row = m + first + jnp.arange(share) < n
    factors = jnp.where(is_row[:, None], factors.reshape(share, k + 1), 0)
    log_pivots = devices.sum(jnp.sum(jnp.log(jnp.where(is_row, factors[:, -1], 1))))
    log_determinant = corner.log_determinant() - 2 * log_pivots
    neighbours = jnp.maximum(neighbours, 0)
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


def _nearest_earlier(
    block: Callable[[Array, Array], Array], diagonal: Array, m: int, rows: Array, k: int, area: int
) -> Int[Array, "b k+1"]:
    """The k earlier rows most correlated with each row, −1 for none, and then the row itself.

    Rows count from the first that is not a landmark. Correlation serves points of any kind.
    """
    width = min(len(diagonal), _SEARCH_WIDTH, area)
    scale = jax.lax.rsqrt(diagonal)

    def merge(chunk: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        columns = chunk * width + jnp.arange(width)
        correlation = (
            block(m + rows, m + columns) * scale[m + rows, None] * scale[None, m + columns]
        )
        # As a distance it keeps its digits in float32, for which top_k is fast.
        closeness = (jnp.abs(correlation) - 1).astype(jnp.float32)
        closeness = jnp.where(columns[None, :] < rows[:, None], closeness, -jnp.inf)
        scores, places = jax.lax.top_k(jnp.concatenate([best[0], closeness], axis=1), k)
        kept = jnp.take_along_axis(best[1], jnp.minimum(places, k - 1), axis=1)
        return scores, jnp.where(places < k, kept, chunk.astype(jnp.int32) * width + places - k)

    none = (jnp.full((len(rows), k), -jnp.inf, jnp.float32), jnp.zeros((len(rows), k), jnp.int32))
    scores, found = jax.lax.fori_loop(0, rows.max() // width + 1, merge, none)
    own = rows[:, None].astype(jnp.int32)
    return jnp.concatenate([jnp.where(scores > -jnp.inf, found, -1), own], axis=1)


def _inverse_factor_row(whole: Array, explained: Array, is_used: Array) -> Array:
    """The last row of the inverse Cholesky factor of a small Schur complement."""
    identity = jnp.eye(len(whole), dtype=whole.dtype)
    schur = jnp.where(is_used[:, None] & is_used[None, :], whole - explained, identity)
    row = CholeskyFactors(schur).triangle.unwhiten(identity[:, -1:])[:, 0]
    # If rounding spoils the block, the row is only scaled.
    return jnp.where(jnp.isfinite(row).all(), row, identity[-1] * jax.lax.rsqrt(whole[-1, -1]))
