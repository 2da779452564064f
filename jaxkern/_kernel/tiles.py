"""Whole matrices and products from blocks of entries, in bounded working memory.

A CPU is fastest on tiles that stay in its cache, and an accelerator on few large ones. Every tile
is recomputed in the backward pass, so a gradient keeps nothing of the size n × m × columns.

For one right side an accelerator stores no tile at all: each entry is multiplied and summed in the
pass that computes it, as in KeOps (Charlier et al., 2021).
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries
from jaxkern._kernel.fusion import entry_size, fuses, staged, unrolled
from jaxkern._linalg.derivatives import derivative_of
from jaxkern._runtime.arithmetic import dot, times
from jaxkern._runtime.blocks import Blocks, sum_blocks, zero_carry
from jaxkern._runtime.device import accelerator_bytes, by_platform, cpu_shortcut, on_route, sized
from jaxkern._runtime.memory import Area
from jaxkern._runtime.mesh import Devices
from jaxkern._runtime.tracing import stop_gradient

ALWAYS_ONE_TILE = 2**10
_TILES_PER_BLOCK = 4  # A gradient holds many arrays of the size of a tile.
_FEWEST_TILES = 32  # of a stored matrix, so that their gradients take less memory than it does
_SMALLEST_TILE = 2**22  # Below this an accelerator spends its time on launches.
_LARGEST_FUSED_TILE = 2**31
_FUSED_WIDTH = 2**13  # XLA sums a longer row in two launches.


@dataclasses.dataclass(frozen=True)
class Structured:
    """Entries that come in small dense blocks, as those of gradients and of matrix kernels do.

    Called, it serves any rows and columns, one entry at a time. The rows of a tile are consecutive,
    so this module takes the route that computes each block once.
    """

    scattered: Entries
    consecutive: Entries  # It reads only the first of the rows, and of the columns.
    size: Callable[[], tuple[int, int]]  # The `entry_size` of `consecutive`.

    def __call__(self, rows: Array, columns: Array) -> Array:
        return self.scattered(rows, columns)


def adjusted(entries: Entries, change: Callable[[Array, Array, Array], Array]) -> Entries:
    """The entries `change(block, rows, columns)`, with any structure kept."""
    changed = lambda route: lambda rows, columns: change(route(rows, columns), rows, columns)
    if isinstance(entries, Structured):
        return Structured(changed(entries.scattered), changed(entries.consecutive), entries.size)
    return changed(entries)


def _for_tiles(entries: Entries) -> Entries:
    return entries.consecutive if isinstance(entries, Structured) else entries


class _Tiling(NamedTuple):
    """The blocks of rows and of columns that cut a matrix into tiles."""

    rows: Blocks
    columns: Blocks

    @classmethod
    def of(cls, n: int, m: int, area: int) -> "_Tiling":
        side = math.isqrt(area)
        return cls(Blocks.of(n, max(side, area // m)), Blocks.of(m, max(side, area // n)))


def assemble(
    entries: Entries, n: int, m: int, *, is_costly: bool = False, fewest_tiles: int = _FEWEST_TILES
) -> Float[Array, "n m"]:
    """The whole matrix. If one entry `is_costly` in memory, even a small matrix may need tiles."""
    cpu, accelerator = _tilings(entries, n, m, n * m // fewest_tiles, is_costly)
    block = _for_tiles(entries)
    return sized(lambda tiling: _assemble(block, False, *tiling), cpu=cpu, accelerator=accelerator)


def assemble_symmetric(entries: Entries, n: int) -> Float[Array, "n n"]:
    """The whole of a symmetric matrix, from the tiles on and below its diagonal."""
    cpu, accelerator = _tilings(entries, n, n, n * n // _FEWEST_TILES)
    block = _for_tiles(entries)
    return sized(lambda tiling: _assemble(block, True, *tiling), cpu=cpu, accelerator=accelerator)


def multiply(entries: Entries, n: int, v: Float[Array, "m q"]) -> Float[Array, "n q"]:
    """The matrix times `v`, without the matrix."""
    stored = lambda entries, tiling: _multiply(entries, v, *tiling)
    return _product(entries, n, v, stored, lambda entries: _multiply_fused(entries, n, v))


def multiply_symmetric(entries: Entries, v: Float[Array, "n q"], devices: Devices) -> Array:
    """A symmetric matrix times `v`, using each stored tile twice. Call it within `devices.run`."""

    def fused(entries: Entries) -> Array:
        shards = Blocks.divided(len(v), devices.count)
        first = devices.index() * shards.size
        own = lambda rows, columns: entries(jnp.minimum(first + rows, len(v) - 1), columns)
        return devices.join(_multiply_fused(own, shards.size, v))[: len(v)]

    stored = lambda entries, tiling: _multiply_symmetric(entries, v, tiling.rows, devices)
    return _product(entries, len(v), v, stored, fused)


def entries_at_once(entries: Entries) -> Area:
    """How many entries to ask for in one block, if no gradient is taken."""
    cpu, accelerator = (on_route(side, lambda: entry_size(entries)) for side in (False, True))
    return Area(Area.of(*cpu).cpu, Area.of(*accelerator).accelerator)


def _tilings(
    entries: Entries, n: int, m: int, largest: int, is_costly: bool = False
) -> tuple[_Tiling, _Tiling]:
    """Those of a CPU and of an accelerator, whose tiles need be no larger than `largest`."""
    cpu = whole = _Tiling.of(n, m, max(n * m, 1))
    if n * m <= ALWAYS_ONE_TILE and not is_costly:
        return whole, whole
    size = entries.size if isinstance(entries, Structured) else lambda: entry_size(entries)
    itemsize, footprint = size()
    if n * m > 2 * Area.of(itemsize, 2 * footprint).cpu:  # Two tiles would gain nothing.
        cpu = _Tiling.of(n, m, Area.of(itemsize, footprint).cpu)
        footprint = on_route(True, size)[1]
    return cpu, _Tiling.of(n, m, _tile_area(itemsize, footprint, largest))


def _tile_area(itemsize: int, footprint: int, largest: int) -> int:
    most = min(Area.of(itemsize).accelerator // _TILES_PER_BLOCK, max(largest, _SMALLEST_TILE))
    return Area.of(itemsize, footprint, most).accelerator


def _product(
    entries: Entries,
    n: int,
    v: Array,
    stored: Callable[[Entries, _Tiling], Array],
    fused: Callable[[Entries], Array],
) -> Array:
    cpu, accelerator = _tilings(entries, n, len(v), n * len(v))
    is_one_tile = accelerator.rows.number == accelerator.columns.number == 1
    if is_one_tile or isinstance(entries, Structured):  # Blocks that share work cannot fuse.
        multiply_tiles = functools.partial(stored, _for_tiles(entries))
        return sized(multiply_tiles, cpu=cpu, accelerator=accelerator)

    def on_accelerator() -> Array:
        plain, flat = lambda: stored(entries, accelerator), unrolled(entries)
        if not fuses(flat):
            return plain()
        tiling = _Tiling.of(n, len(v), _tile_area(v.itemsize, 1, n * len(v)))
        quick = lambda: fused(flat) if v.shape[1] == 1 else stored(flat, tiling)
        # A gradient stores its tiles, so it takes the plain route.
        value = stop_gradient(eqx.filter_closure_convert(quick))()
        return value + derivative_of(operator.call, eqx.filter_closure_convert(plain))

    return by_platform(cpu=lambda: stored(entries, cpu), accelerator=on_accelerator)


def _multiply_fused(entries: Entries, n: int, v: Float[Array, "m 1"]) -> Float[Array, "n 1"]:
    # Should the compiler store a tile after all, it takes no more than half of the memory.
    area = min(_LARGEST_FUSED_TILE, int(accelerator_bytes() / 2) // v.itemsize)
    columns = Blocks.of(len(v), max(min(_FUSED_WIDTH, math.isqrt(area)), area // n))
    rows = Blocks.of(n, area // columns.size)
    strips, pieces = staged(entries, rows.size, columns.size), columns.split(v)

    def row_product(row_block: Array) -> Array:
        strip = strips(rows.rows(row_block))

        def tile_product(block: Array, piece: Array) -> Array:
            return times(strip(columns.rows(block)), piece)

        return sum_blocks(tile_product, columns.number, pieces)

    return rows.join(jax.lax.map(row_product, jnp.arange(rows.number)))


def _assemble(entries: Entries, symmetric: bool, rows: Blocks, columns: Blocks) -> Array:
    if rows.number == columns.number == 1:
        return jax.checkpoint(lambda: entries(rows.rows(0), columns.rows(0)))()

    def window(blocks: Blocks, block: Array) -> tuple[Array, Array]:
        """The last tile overlaps its neighbour, where padding would force a copy of the matrix."""
        start = jnp.minimum(block * blocks.size, blocks.total - blocks.size)
        numbers = start + jnp.arange(blocks.size)
        return numbers, numbers >= block * blocks.size

    def masked(place: Array) -> Array:
        down, is_new_row = window(rows, place[0])
        across, is_new_column = window(columns, place[1])
        block = jnp.where(is_new_row[:, None] & is_new_column[None, :], entries(down, across), 0)
        return block * jnp.where(symmetric & (place[0] == place[1]), 0.5, 1).astype(block.dtype)

    zero = zero_carry(masked, jnp.zeros(2, int))

    @jax.checkpoint
    def tile(place: Array) -> Array:
        # The shortcut is never taken. It stops XLA from fusing the kernel into the update below,
        # where it would run on one core and without vector instructions.
        return cpu_shortcut(place[0] < 0, lambda: jnp.zeros_like(zero), lambda: masked(place))

    def fill(matrix: Array, place: Array) -> tuple[Array, None]:
        block = tile(place)
        corner = jnp.stack([window(rows, place[0])[0][0], window(columns, place[1])[0][0]])
        matrix = _add_at(matrix, corner, block)
        return _add_at(matrix, corner[::-1], block.T) if symmetric else matrix, None

    places = [p for p in np.ndindex(rows.number, columns.number) if p[1] <= p[0] or not symmetric]
    # With +0, XLA shares this array with others of its shape, and must then copy it.
    empty = jnp.full_like(zero, -0.0, shape=(rows.total, columns.total))
    return jax.lax.scan(fill, empty, jnp.asarray(places, int))[0]


def _add_at(matrix: Array, corner: Array, block: Array) -> Array:
    """The gradient of adding only reads the matrix, where that of overwriting would copy it."""
    window = jax.lax.ScatterDimensionNumbers((0, 1), (), (0, 1))
    return jax.lax.scatter_add(
        matrix, corner, block, window, unique_indices=True, mode="promise_in_bounds"
    )


def _multiply(entries: Entries, v: Array, rows: Blocks, columns: Blocks) -> Array:
    pieces = columns.split(v)

    @jax.checkpoint
    def tile_product(row_block: Array | int, column_block: Array | int, piece: Array) -> Array:
        return times(entries(rows.rows(row_block), columns.rows(column_block)), piece)

    def row_product(row_block: Array | int) -> Array:
        if columns.number == 1:
            return tile_product(row_block, 0, v)
        return sum_blocks(functools.partial(tile_product, row_block), columns.number, pieces)

    if rows.number == 1:
        return row_product(0)
    return rows.join(jax.lax.map(jax.checkpoint(row_product), jnp.arange(rows.number)))


def _multiply_symmetric(entries: Entries, v: Array, rows: Blocks, devices: Devices) -> Array:
    """With the blocks on a circle, each meets itself and the half circle ahead of it."""
    each = math.ceil(rows.number / devices.count)
    number = each * devices.count
    rows = Blocks.divided(rows.total, number)
    pieces = rows.split(v)

    @jax.checkpoint
    def tile_products(own: Array, ahead: Array) -> tuple[Array, Array]:
        other = (own + ahead) % number
        tile = entries(rows.rows(own), rows.rows(other))
        # The tile on the diagonal is its own mirror, and the opposite one is met from both ends.
        mirrored = jnp.where((ahead == 0) | (2 * ahead == number), 0, pieces[own])
        return times(tile, pieces[other]), dot(mirrored.T, tile).T

    @jax.checkpoint
    def add_row(total: Array, own: Array) -> tuple[Array, None]:
        def add_tile(total: Array, ahead: Array) -> tuple[Array, None]:
            direct, mirrored = tile_products(own, ahead)
            return total.at[own].add(direct).at[(own + ahead) % number].add(mirrored), None

        return jax.lax.scan(add_tile, total, jnp.arange(number // 2 + 1))

    own_blocks = jnp.asarray(devices.index(), int) * each + jnp.arange(each)
    like = zero_carry(tile_products, own_blocks[0], own_blocks[0])[0]
    zero = jnp.zeros_like(like, shape=pieces.shape)
    return devices.sum(rows.join(jax.lax.scan(add_row, zero, own_blocks)[0]))
