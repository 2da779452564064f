"""The Gram matrices Lᵢ Lⱼ k of measurements, one pair of kinds at a time.

The rows of a site share nearly all their work. So where rows are known to be consecutive, whole
sites are computed, and the rows cut out of them. Rows in any other order are computed one by one.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._kernel import tiles
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.fusion import entry_size, pair_footprint
from jaxkern._measurements.functionals import Functionals, Several
from jaxkern._measurements.sets import Measurements
from jaxkern._points.sets import Point, conform
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import cpu_shortcut


class _Side(NamedTuple):
    """A kind along one axis of a matrix, reached by site or by row."""

    kind: Functionals
    is_by_site: bool

    @property
    def width(self) -> int:
        """How many rows one index stands for."""
        return self.kind.width if self.is_by_site else 1

    def read(self, u: Several, index: Array, columns: int, dtype: np.dtype) -> Array:
        read = self.kind.read_site if self.is_by_site else self.kind.read_row
        return read(u, index, columns, dtype)

    def cover(self, rows: Int[Array, " b"]) -> tuple[Array, Callable[[Array, int], Array]]:
        """The indices that give `rows`, and what cuts those from an axis of the result.

        Rows that lie outside the kind get any finite values.
        """
        kind, own = self.kind, jnp.clip(rows, 0, self.kind.rows - 1)
        if not self.is_by_site:
            return own, lambda values, axis: values
        needed = math.ceil((len(rows) - 1) / kind.width) + 1
        if needed >= kind.sites:
            return jnp.arange(kind.sites), partial(_rows_of, own)
        first, offset = jnp.divmod(rows[0], kind.width)
        cut = lambda values, axis: jax.lax.dynamic_slice_in_dim(values, offset, len(rows), axis)
        return jnp.clip(first + jnp.arange(needed), 0, kind.sites - 1), cut


def _rows_of(rows: Array, values: Array, axis: int) -> Array:
    return jnp.take(values, rows, axis, mode="clip")


class _Pair:
    """The entries between two kinds."""

    def __init__(self, k: Kernel, left: Functionals, right: Functionals, dtype: np.dtype):
        self.k, self.kinds, self.dtype = k, (left, right), dtype
        alike = conform(left.points, right.points, "X", "the other points")
        is_plain = left.are_values and right.are_values
        self.plain = k.gram_entries(alike, right.points) if is_plain else None
        self.table = None
        if left.weights is not None or right.weights is not None:
            # Integrals are few and costly, so their entries are found once, and not for each tile.
            scattered, in_tiles = (partial(self.entries, (way, way)) for way in (False, True))
            entries = tiles.Structured(scattered, in_tiles, partial(self.size, (True, True)))
            self.table = tiles.assemble(entries, left.rows, right.rows, is_costly=True)

    def entries(self, are_consecutive: tuple[bool, bool], rows: Array, columns: Array) -> Array:
        """Any block, with rows and columns counted from the start of their kinds."""
        if self.table is not None:
            return _rows_of(columns, _rows_of(rows, self.table, 0), 1)
        left, right = self._sides(are_consecutive)
        (down, cut_rows), (across, cut_columns) = left.cover(rows), right.cover(columns)
        blocks = self._blocks(left, right, down, across)
        flat = blocks.swapaxes(1, 2).reshape(len(down) * left.width, len(across) * right.width)
        return cut_columns(cut_rows(flat, 0), 1)

    def size(self, are_consecutive: tuple[bool, bool]) -> tuple[int, int]:
        """The `entry_size` of `entries`."""
        if self.table is not None:
            return self.dtype.itemsize, 1
        left, right = self._sides(are_consecutive)
        if self.plain is None:
            footprint = pair_footprint(partial(_block, self.k, left, right, self.dtype))
        else:
            footprint = entry_size(partial(self._blocks, left, right))[1]
        return self.dtype.itemsize, math.ceil(footprint / (left.width * right.width))

    def _sides(self, are_consecutive: tuple[bool, bool]) -> list[_Side]:
        return list(map(_Side, self.kinds, are_consecutive))

    def _blocks(self, left: _Side, right: _Side, down: Array, across: Array) -> Array:
        """Of shape (down, across, left.width, right.width)."""
        if self.plain is None:
            block = partial(_block, self.k, left, right, self.dtype)
            return jax.vmap(jax.vmap(block, (None, 0)), (0, None))(down, across)
        q = left.kind.width
        sites = (i if side.width == q else i // q for side, i in ((left, down), (right, across)))
        blocks = self.plain(*sites).astype(self.dtype).reshape(len(down), len(across), q, q)
        if left.width < q:
            blocks = jnp.take_along_axis(blocks, (down % q)[:, None, None, None], 2, mode="clip")
        if right.width < q:
            blocks = jnp.take_along_axis(blocks, (across % q)[None, :, None, None], 3, mode="clip")
        return blocks


@compiled
def _block(k: Kernel, left: _Side, right: _Side, dtype: np.dtype, i: Array, j: Array) -> Array:
    """The entries of one index on each side.

    This and its parts are compiled so that each is traced once, however often it is asked for.
    """
    # The outer operator runs once for each row of the inner one, so the narrower goes inside.
    is_swapped = left.width < right.width
    (outer, i), (inner, j) = ((left, i), (right, j))[:: -1 if is_swapped else 1]
    section = lambda x: _section(k, inner, j, x, is_swapped, dtype)
    block = outer.read(section, i, inner.width, dtype)
    return block.T if is_swapped else block


@compiled
def _section(
    k: Kernel, side: _Side, index: Array, x: Point, is_first: bool, dtype: np.dtype
) -> Float[Array, "*q width"]:
    """What one index reads from the kernel, in its first argument or its second, at `x`."""
    outputs = side.kind.outputs
    q = math.prod(outputs)
    values = lambda y: _value(k, y, x) if is_first else _value(k, x, y).T
    several = lambda y: values(y).astype(dtype).reshape(*outputs, q)
    return side.read(several, index, q, dtype).T.reshape(*outputs, side.width)


@compiled
def _value(k: Kernel, x: Point, y: Point) -> Array:
    return k(x, y)


def site_block(k: Kernel, left: Functionals, right: Functionals, dtype: np.dtype) -> Entries:
    """The function that gives the entries between a site of each kind."""
    return partial(_block, k, _Side(left, True), _Side(right, True), dtype)


def measured_entries(k: Kernel, X: Measurements, Z: Measurements, dtype: np.dtype) -> Entries:
    """Any block of the Gram matrix. A CPU computes only the pairs of kinds that a block holds."""
    X.require_smoothness(k)
    Z.require_smoothness(k)
    pairs = [_Pair(k, *kinds, dtype) for kinds in itertools.product(X.kinds, Z.kinds)]

    def block(are_consecutive: tuple[bool, bool], rows: Array, columns: Array) -> Array:
        places = list(itertools.product(X.offsets(rows), Z.offsets(columns)))
        if len(pairs) == 1:
            return pairs[0].entries(are_consecutive, places[0][0][0], places[0][1][0])
        total = zero = jnp.zeros((len(rows), len(columns)), dtype)
        for pair, ((down, in_rows), (across, in_columns)) in zip(pairs, places, strict=True):
            is_absent = ~(in_rows.any() & in_columns.any())
            compute = partial(pair.entries, are_consecutive, down, across)
            values = cpu_shortcut(is_absent, lambda: zero, compute)
            total = jnp.where(in_rows[:, None] & in_columns[None, :], values, total)
        return total

    in_tiles = _has_wide_runs(X), _has_wide_runs(Z)
    scattered = partial(block, (False, False))
    if not any(in_tiles):
        return scattered
    size = cache(lambda: max(pair.size(in_tiles) for pair in pairs))
    return tiles.Structured(scattered, partial(block, in_tiles), size)


def _has_wide_runs(X: Measurements) -> bool:
    return X.chosen is None and any(kind.width > 1 for kind in X.kinds)


def measured_diagonal(k: Kernel, X: Measurements, dtype: np.dtype) -> Float[Array, " n"]:
    X.require_smoothness(k)
    return X.each_row(lambda kind, site: jnp.diagonal(site_block(k, kind, kind, dtype)(site, site)))
