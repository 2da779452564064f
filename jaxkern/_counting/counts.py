"""Kernels on encoded strings and graphs, most of them weighted sums of counts."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float

from jaxkern._counting.occurrences import exact_dtype, product_table
from jaxkern._counting.packing import one_at_a_time
from jaxkern._counting.sparse_counts import Tally, inner_products, squared_norms
from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._points.precision import working_dtype
from jaxkern._points.ragged import RaggedSet
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use, host_bytes
from jaxkern._runtime.tracing import is_concrete

LevelEntries: TypeAlias = Callable[[Array, Array], Float[Array, "levels b c"]]
"""A block of counts at every level, from item numbers in the two stores."""

_CPU_TABLE_TILE, _ACCELERATOR_TABLE_TILE = 512, 2048
_TABLE_BYTES_PER_ENTRY = 16  # of a Gram matrix, for a table that serves it alone
_SMALL_TABLE_BYTES = 2**24
_LEVELS_UNROLLED = 6
_EXACT_IN_FLOAT32 = 2**24


class Encoded(Blockwise):
    """A kernel on one kind of ragged set."""

    set_class: ClassVar[type[RaggedSet]]

    def checked_set(self, X: Points) -> Any:
        if not isinstance(X, self.set_class):
            found = type(X).__name__ if isinstance(X, RaggedSet | tuple | dict) else "numbers"
            raise InputError(
                f"{self.printed_name} needs points from "
                f"jk.{self.set_class.__name__.lower()}.encode, not "
                f"{found}. In a tuple or dict, jk.tensor or jk.select gives it its part."
            )
        return jax.tree.map(jnp.asarray, X)


class Counting(Encoded):
    """Σ_l w_l c_l(x, y), where no parameter affects the counts c_l."""

    def level_weights(self) -> Float[Array, " levels"]:
        return jnp.ones(1, working_dtype(self))

    @abc.abstractmethod
    def block_counts(self, X: Any, Z: Any, dtype: np.dtype) -> LevelEntries: ...

    def own_counts(self, X: Any, dtype: np.dtype) -> Float[Array, "levels n"]:
        """The counts of each row with itself."""
        counts = self.block_counts(X, X, dtype)
        return jax.lax.map(lambda item: counts(item, item)[:, 0, 0], X.rows[:, None]).T

    def admitted(self, X: Any, dtype: np.dtype) -> Float[Array, " n"] | None:
        """1 for each row in the domain and NaN for the others, if there can be any."""
        return None

    @property
    def _table_name(self) -> str:
        settings = (
            field.name for field in dataclasses.fields(self) if field.metadata.get("static")
        )
        return repr((self.printed_name, *(getattr(self, name) for name in settings)))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        is_one_store = isinstance(X, RaggedSet) and type(X) is type(Z) and X.shares_store(Z)
        X, Z, weights = self.checked_set(X), self.checked_set(Z), self.level_weights()
        Z = X.with_rows(Z.rows) if is_one_store else Z
        if is_one_store and (table := X.tables.get(self._table_name)) is not None:
            counts = lambda left, right: table[:, left[:, None], right[None, :]]
        else:
            counts = self.block_counts(X, Z, weights.dtype)
        left, right = self.admitted(X, weights.dtype), self.admitted(Z, weights.dtype)

        def block(rows: Array, columns: Array) -> Array:
            values = _weighted(weights, counts(X.rows[rows], Z.rows[columns]))
            if left is None or right is None:
                return values
            return values * left[rows][:, None] * right[columns][None, :]

        return block

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        X, weights = self.checked_set(X), self.level_weights()
        table, admitted = X.tables.get(self._table_name), self.admitted(X, weights.dtype)
        counts = self.own_counts(X, weights.dtype) if table is None else table[:, X.rows, X.rows]
        return _weighted(weights, counts) * (1 if admitted is None else admitted)

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        if not isinstance(X, self.set_class) or self._table_name in X.tables or not X.store.lists:
            return X
        if (table := self._new_table(X, is_reused)) is None:
            return X
        return eqx.tree_at(lambda X: X.tables, X, {**X.tables, self._table_name: table})

    def _new_table(self, X: Any, is_reused: bool) -> Array | None:
        """The counts for all pairs of items in the store, if they are worth keeping."""
        if not is_reused:
            return None
        weights = self.level_weights()
        if weights.nbytes * X.store.lists**2 > device_in_use().budget / 2:
            return None
        table = _table(self, X, weights.dtype)
        largest = float(table.max())
        return table.astype(np.min_scalar_type(int(largest))) if largest < 2**16 else table


def _weighted(weights: Float[Array, " levels"], counts: Float[Array, "levels ..."]) -> Array:
    if len(weights) <= _LEVELS_UNROLLED:
        first, *rest = (weights[i] * counts[i].astype(weights.dtype) for i in range(len(weights)))
        return sum(rest, first)
    flat = counts.reshape(len(weights), -1).astype(weights.dtype)
    return dot(weights, flat).reshape(counts.shape[1:])


@compiled
def _table(k: Counting, X: RaggedSet, dtype: np.dtype) -> Float[Array, "levels items items"]:
    """The counts for all pairs of items in the store."""
    side = _ACCELERATOR_TABLE_TILE if device_in_use(X).is_accelerator else _CPU_TABLE_TILE
    counts, blocks = k.block_counts(X, X, dtype), Blocks.of(X.store.lists, side)
    tops = np.minimum(np.arange(blocks.number) * blocks.size, blocks.total - blocks.size)

    def fill(table: Array, corner: Array) -> tuple[Array, None]:
        top, left, zero = *corner, jnp.int32(0)
        tile = counts(*(edge + jnp.arange(blocks.size, dtype=jnp.int32) for edge in corner))
        table = jax.lax.dynamic_update_slice(table, tile, (zero, top, left))
        return jax.lax.dynamic_update_slice(table, tile.mT, (zero, left, top)), None

    corners = jnp.asarray([(top, left) for top in tops for left in tops if left <= top], jnp.int32)
    empty = jnp.zeros((len(k.level_weights()), blocks.total, blocks.total), dtype)
    return jax.lax.scan(fill, empty, corners)[0]


class FeatureCounting(Counting):
    """The counts are inner products of sparse vectors, one for each item at each level."""

    @abc.abstractmethod
    def sparse_counts(self, X: Any) -> Tally:
        """The features of every item in the store, with a leading axis of levels."""

    def find_occurrences(self, X: Any) -> list[scipy.sparse.csr_array] | None:
        """The same counts as a matrix for each level, if the host can find them."""
        return None

    def _new_table(self, X: Any, is_reused: bool) -> Array | None:
        weights, pairs = self.level_weights(), X.store.lists**2
        capacity = min(device_in_use().budget / 2, host_bytes() / 4)  # The host fills it first.
        if not is_reused:
            capacity = min(capacity, max(_TABLE_BYTES_PER_ENTRY * len(X) ** 2, _SMALL_TABLE_BYTES))
        # Under an outer jit the weights are traced, and a table would be built into the program.
        if not is_concrete(weights) or len(weights) * pairs > capacity:
            return None
        if (levels := self.find_occurrences(jax.tree.map(np.asarray, X))) is None:
            return super()._new_table(X, is_reused)
        dtype = exact_dtype(levels, weights.dtype)
        if len(levels) * pairs * dtype.itemsize > capacity:
            return None
        return jax.device_put(product_table(levels, dtype))

    def item_sizes(self, X: Any) -> tuple[float, int]:
        """Bounds on the mean number of distinct features of an item, and on any item's total."""
        return X.store.mean_size, X.store.longest

    def block_counts(self, X: Any, Z: Any, dtype: np.dtype) -> LevelEntries:
        counted, shift = self.sparse_counts(X), 0
        if not X.shares_store(Z):
            counted, shift = counted.joined(self.sparse_counts(Z)), X.store.lists
        (x_mean, x_total), (z_mean, z_total) = self.item_sizes(X), self.item_sizes(Z)
        fast = np.dtype(np.float32) if x_total * z_total <= _EXACT_IN_FLOAT32 else dtype

        def counts(left: Array, right: Array) -> Array:
            expected = len(left) * x_mean + len(right) * z_mean
            arrays = counted, left, right + shift
            return one_at_a_time(_level_products, arrays, expected, fast).astype(dtype)

        return counts

    def own_counts(self, X: Any, dtype: np.dtype) -> Array:
        norms = jax.lax.map(lambda level: squared_norms(level, dtype), self.sparse_counts(X))
        return norms[:, X.rows]


def _level_products(counted: Tally, *arguments: Any) -> Array:
    return jax.lax.map(lambda level: inner_products(level, *arguments), counted)
