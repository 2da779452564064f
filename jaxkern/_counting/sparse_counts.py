"""Sparse vectors of counts, indexed by hashed features, and their inner products.

A block of inner products is a dense matrix product over just the features that its rows and its
columns share. Loops whose length depends on the data keep the cost to the items in the block.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._counting.hashing import Key, representatives
from jaxkern._points.ragged import rounded_up, running_total, spread
from jaxkern._runtime.arithmetic import dot

_KEY_RANGE = 2**30  # The leading bits of a key, as a signed integer.
_MOST_ENTRIES_PER_ITEM, _LEAST_CAPACITY = 128, 2**14  # in one pass
_WIDEST_WINDOW, _NUMBERS_PER_WINDOW = 256, 2**23


class Tally(NamedTuple):
    """Item i has the distinct, ascending keys `starts[i]:ends[i]`, each with a count."""

    keys: Key
    counts: Int[Array, "... entries"]
    starts: Int[Array, "... items"]
    ends: Int[Array, "... items"]

    def joined(self, other: "Tally") -> "Tally":
        shift = self.counts.shape[-1]
        other = other._replace(starts=other.starts + shift, ends=other.ends + shift)
        return jax.tree.map(lambda *both: jnp.concatenate(both, axis=-1), self, other)


def count_keys(keys: Key, owners: Int[Array, " entries"], items: int) -> Tally:
    """Count the keys of each item. Keys whose owner is `items` are left out."""
    columns = jax.lax.sort((owners, *keys), num_keys=3, is_stable=False)
    owners, high, low = columns
    changes = [column != jnp.roll(column, 1) for column in columns]
    is_first = (changes[0] | changes[1] | changes[2]).at[0].set(True).astype(jnp.int32)
    places = running_total(is_first) - 1
    distinct = Key(*(jnp.zeros_like(word).at[places].set(word) for word in (high, low)))
    sizes = jnp.zeros(items, jnp.int32).at[owners].add(is_first, mode="drop")
    ends = running_total(sizes)
    return Tally(distinct, jnp.zeros_like(places).at[places].add(1), ends - sizes, ends)


def squared_norms(counted: Tally, dtype: np.dtype) -> Float[Array, " items"]:
    owners, places, used = spread(
        counted.starts, counted.ends - counted.starts, len(counted.counts)
    )
    squares = jnp.where(used, counted.counts[places], 0).astype(dtype) ** 2
    return jnp.zeros(len(counted.starts), dtype).at[owners].add(squares)


def inner_products(
    counted: Tally,
    rows: Int[Array, " b"],
    columns: Int[Array, " c"],
    expected_entries: float,
    dtype: np.dtype,
) -> Float[Array, "b c"]:
    """The inner products of some items with others, in passes over ranges of keys."""
    items, b = jnp.concatenate([rows, columns]), len(rows)
    most = max(_MOST_ENTRIES_PER_ITEM * len(items), _LEAST_CAPACITY)
    capacity = rounded_up(max(min(expected_entries, most), 4 * len(items), 64))
    ends = counted.ends[items]

    def one_pass(state: tuple[Array, ...]) -> tuple[Array, ...]:
        cursors, floor, caution, total = state
        # Keys are uniform, so a part of the range holds about that part of the entries.
        left = jnp.sum((ends - cursors).astype(jnp.float32))
        width = caution * capacity / left * (_KEY_RANGE - floor).astype(jnp.float32)
        ceiling = jnp.where(left <= capacity, _KEY_RANGE, floor + 1 + width.astype(jnp.int32))
        sizes = _first_at_least(counted.keys.high, cursors, ends, ceiling) - cursors
        fits = jnp.sum(sizes.astype(jnp.float32)) <= capacity
        sizes = jnp.where(fits, sizes, 0)
        owners, places, used = spread(cursors, sizes, capacity)
        keys = Key(counted.keys.high[places], counted.keys.low[places])
        total = _add_products(total, keys, counted.counts[places].astype(dtype), owners, used)
        caution = jnp.where(fits, jnp.float32(0.9), caution / 2)
        return cursors + sizes, jnp.where(fits, ceiling, floor), caution, total

    def both_have_more(state: tuple[Array, ...]) -> Array:
        has_more = state[0] < ends
        return has_more[:b].any() & has_more[b:].any()

    zero = jnp.zeros((b, len(columns)), dtype)
    start: tuple[Array, ...] = counted.starts[items], jnp.int32(0), jnp.float32(0.9), zero
    return jax.lax.while_loop(both_have_more, one_pass, start)[-1]


def _first_at_least(words: Array, low: Array, high: Array, ceiling: Array) -> Array:
    """Bisection in each of the ascending lists `words[low:high]`."""

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + ((high - low) >> 1)
        is_below = ((words[middle] >> 2).astype(jnp.int32) < ceiling) & (low < high)
        return jnp.where(is_below, middle + 1, low), jnp.where(is_below, high, middle)

    return jax.lax.while_loop(lambda bounds: (bounds[0] < bounds[1]).any(), halve, (low, high))[0]


def _add_products(
    total: Float[Array, "b c"],
    keys: Key,
    counts: Array,
    owners: Array,
    used: Bool[Array, " capacity"],
) -> Float[Array, "b c"]:
    """Owners below b are rows, and the rest are columns."""
    (b, c), capacity = total.shape, len(used)
    width = min(_WIDEST_WINDOW, capacity // 2, max(8, _NUMBERS_PER_WINDOW // (b + c)))
    features = representatives(keys, used)
    # Rows come first and a representative is the last of its kind, so it shows a column's use.
    in_both = used & (owners < b) & (owners[features] >= b)
    is_shared = jnp.zeros(capacity, jnp.int32).at[features].max(in_both.astype(jnp.int32))
    ranks = running_total(is_shared)
    places = (ranks * is_shared - 1)[features]

    def add_window(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = state
        inside = (first <= places) & (places < first + width)
        cells = jnp.where(inside, owners * width + places - first, (b + c) * width)
        dense = jnp.zeros((b + c) * width, total.dtype).at[cells].set(counts, mode="drop")
        dense = dense.reshape(b + c, width)
        return first + width, total + dot(dense[:b], dense[b:].T)

    start = jnp.int32(0), total
    return jax.lax.while_loop(lambda state: state[0] < ranks[-1], add_window, start)[1]
