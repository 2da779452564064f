"""Whole matrices and products from blocks of entries, in bounded working memory.

A CPU is fastest on tiles that stay in its cache, and an accelerator on few large ones. Every tile
is recomputed in the backward pass, so a gradient keeps nothing of the size n × m × columns.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.mesh import Devices


class _Budget(NamedTuple):
    entries: int  # in a tile
    numbers: int  # in the largest array that the kernel makes on the way to a tile


_CPU = _Budget(entries=2**18, numbers=2**22)
_ACCELERATOR = _Budget(entries=2**26, numbers=2**27)
_ALWAYS_ONE_TILE = 2**10
_PROBE = (53, 59)  # Primes, so that an array with a value for each pair shows by its size.


def assemble(entries: Entries, n: int, m: int, *, is_costly: bool = False) -> Float[Array, "n m"]:
    """The whole matrix. If one entry `is_costly` in memory, even a small matrix may need tiles."""
    return _on_tiles(functools.partial(_assemble, entries, False), entries, n, m, is_costly)


def assemble_symmetric(entries: Entries, n: int) -> Float[Array, "n n"]:
    """The whole of a symmetric matrix, from the tiles on and below its diagonal."""
    return _on_tiles(functools.partial(_assemble, entries, True), entries, n, n)


def multiply(entries: Entries, n: int, v: Float[Array, "m q"]) -> Float[Array, "n q"]:
    """The matrix times `v`, without the matrix."""
    return _on_tiles(functools.partial(_multiply, entries, v), entries, n, len(v))


def multiply_symmetric(entries: Entries, v: Float[Array, "n q"], devices: Devices) -> Array:
    """A symmetric matrix times `v`, using each tile twice. Call it within `devices.run`."""
    work = lambda rows, _: _multiply_symmetric(entries, v, rows, devices)
    return devices.sum(_on_tiles(work, entries, len(v), len(v)))


def entries_at_once(entries: Entries) -> int:
    """How many entries to ask for in one block, on the default device."""
    budget = _CPU if jax.default_backend() == "cpu" else _ACCELERATOR
    return _area(budget, numbers_per_entry(entries))


def _area(budget: _Budget, footprint: int) -> int:
    return max(1, min(budget.entries, budget.numbers // footprint))


def _on_tiles(
    work: Callable[[Blocks, Blocks], Array],
    entries: Entries,
    n: int,
    m: int,
    is_costly: bool = False,
) -> Array:
    footprint = 1 if n * m <= _ALWAYS_ONE_TILE and not is_costly else numbers_per_entry(entries)
    cpu, accelerator = (_tiling(n, m, footprint, budget) for budget in (_CPU, _ACCELERATOR))
    if cpu == accelerator:
        return work(*cpu)
    return jax.lax.platform_dependent(cpu=lambda: work(*cpu), default=lambda: work(*accelerator))


def _tiling(n: int, m: int, footprint: int, budget: _Budget) -> tuple[Blocks, Blocks]:
    area = _area(budget, footprint)
    if n * m <= min(2 * area, budget.numbers // footprint):
        return Blocks.of(n, n), Blocks.of(m, m)
    side = math.isqrt(area)
    return Blocks.of(n, max(side, area // m)), Blocks.of(m, max(side, area // n))


def numbers_per_entry(entries: Entries) -> int:
    """The size of the largest array behind one entry: its columns, quadrature nodes and so on."""
    pairs = math.prod(_PROBE)
    program = jax.make_jaxpr(entries)(*(jnp.zeros(size, int) for size in _PROBE))
    return max((size // pairs for size in _array_sizes(program) if size % pairs == 0), default=1)


def _array_sizes(node: Any) -> Iterator[int]:
    if isinstance(node, tuple | list):
        for item in node:
            yield from _array_sizes(item)
    for equation in getattr(node, "eqns", ()):
        sizes = (math.prod(getattr(output.aval, "shape", ())) for output in equation.outvars)
        yield from filter(None, sizes)
        yield from _array_sizes(list(equation.params.values()))


def _assemble(entries: Entries, symmetric: bool, rows: Blocks, columns: Blocks) -> Array:
    if rows.number == columns.number == 1:
        return jax.checkpoint(lambda: entries(rows.rows(0), columns.rows(0)))()

    def window(blocks: Blocks, block: Array) -> tuple[Array, Array]:
        """The last tile overlaps its neighbour, where padding would force a copy of the matrix."""
        numbers = jnp.minimum(block * blocks.size, blocks.total - blocks.size) + jnp.arange(
            blocks.size
        )
        return numbers, numbers >= block * blocks.size

    def masked(place: Array) -> Array:
        (down, is_new_row), (across, is_new_column) = (
            window(rows, place[0]),
            window(columns, place[1]),
        )
        block = jnp.where(is_new_row[:, None] & is_new_column[None, :], entries(down, across), 0)
        return block * jnp.where(symmetric & (place[0] == place[1]), 0.5, 1).astype(block.dtype)

    like = jax.eval_shape(masked, jnp.zeros(2, int))

    @jax.checkpoint
    def tile(place: Array) -> Array:
        # The branch is always taken. It stops XLA from fusing the kernel into the update below,
        # where it would run on one core and without vector instructions.
        return jax.lax.cond(place[0] >= 0, masked, lambda _: jnp.zeros_like(like), place)

    def fill(matrix: Array, place: Array) -> tuple[Array, None]:
        block, corner = (
            tile(place),
            jnp.stack([window(rows, place[0])[0][0], window(columns, place[1])[0][0]]),
        )
        matrix = _add_at(matrix, corner, block)
        return _add_at(matrix, corner[::-1], block.T) if symmetric else matrix, None

    places = [p for p in np.ndindex(rows.number, columns.number) if p[1] <= p[0] or not symmetric]
    # With +0, XLA shares this array with others of its shape, and must then copy it.
    empty = jnp.full((rows.total, columns.total), -0.0, like.dtype)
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
        return dot(entries(rows.rows(row_block), columns.rows(column_block)), piece)

    def row_product(row_block: Array | int) -> Array:
        if columns.number == 1:
            return tile_product(row_block, 0, v)

        def accumulate(total: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
            return total + tile_product(row_block, *column), None

        zero = jnp.zeros((rows.size, v.shape[1]), v.dtype)
        return jax.lax.scan(accumulate, zero, (jnp.arange(columns.number), pieces))[0]

    if rows.number == 1:
        return row_product(0)
    return rows.join(jax.lax.map(jax.checkpoint(row_product), jnp.arange(rows.number)))


def _multiply_symmetric(entries: Entries, v: Array, rows: Blocks, devices: Devices) -> Array:
    """With the blocks on a circle, each meets itself and the half circle ahead of it."""
    each = math.ceil(rows.number / devices.count)
    number = each * devices.count
    rows = Blocks.shared(rows.total, number)
    pieces = rows.split(v)

    @jax.checkpoint
    def tile_products(own: Array, ahead: Array) -> tuple[Array, Array]:
        other = (own + ahead) % number
        tile = entries(rows.rows(own), rows.rows(other))
        # The tile on the diagonal is its own mirror, and the opposite one is met from both ends.
        mirrored = jnp.where((ahead == 0) | (2 * ahead == number), 0, pieces[own])
        return dot(tile, pieces[other]), dot(mirrored.T, tile).T

    @jax.checkpoint
    def add_row(total: Array, own: Array) -> tuple[Array, None]:
        def add_tile(total: Array, ahead: Array) -> tuple[Array, None]:
            direct, mirrored = tile_products(own, ahead)
            return total.at[own].add(direct).at[(own + ahead) % number].add(mirrored), None

        return jax.lax.scan(add_tile, total, jnp.arange(number // 2 + 1))

    own_blocks = jnp.asarray(devices.index(), int) * each + jnp.arange(each)
    return rows.join(jax.lax.scan(add_row, jnp.zeros_like(pieces), own_blocks)[0])
