"""The nearest earlier rows of each row of a matrix, found from blocks of its correlations.

Correlation serves points of any kind. Rows should be in a random order.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import is_accelerator_route

_Block: TypeAlias = Callable[[Array, Array], Float[Array, "b c"]]
_Scores: TypeAlias = Callable[[Array], Float[Array, "b c"]]
_Best: TypeAlias = tuple[Float[Array, "b k"], Int[Array, "b k"]]

_CHUNK_WIDTH = 4096
_BINS_PER_NEIGHBOUR = 32  # One neighbour in 64 then loses its bin to a nearer one.


def nearest_earlier(
    correlations: _Block, n: int, rows: Int[Array, " r"], k: int, area: int
) -> Int[Array, "r k+1"]:
    """For each of `rows`, the k most correlated earlier rows, or −1 for none, and then itself.

    `correlations` is asked for about `area` entries at once, and for columns past the `n` rows.
    """

    closeness = lambda places, columns: jnp.abs(correlations(rows[places], columns)) - 1
    own = rows[:, None].astype(jnp.int32)
    return jnp.concatenate([nearest_before(closeness, n, rows, k, area), own], axis=1)


def nearest_before(
    closeness: _Block, n: int, limits: Int[Array, " r"], k: int, area: int, is_exact: bool = False
) -> Int[Array, "r k"]:
    """For each of r rows, the k closest of the columns before its limit, or −1 for none.

    `closeness` should be minus a distance, which keeps its digits in float32, where top_k is fast.
    """
    is_binned = is_accelerator_route() and not is_exact
    search, width = (_by_bins, n) if is_binned else (_by_chunks, min(n, _CHUNK_WIDTH))

    def neighbours(places: Array) -> Array:
        def scores(columns: Array) -> Array:
            values = closeness(places, columns).astype(jnp.float32)
            is_before = columns[None, :] < limits[places, None].astype(columns.dtype)
            return jnp.where(is_before, values, -jnp.inf)

        best, found = search(scores, n, limits[places], k, area)
        return jnp.where(best > -jnp.inf, found, -1)

    return map_blocks(neighbours, len(limits), area // width)


def _by_chunks(closeness: _Scores, n: int, limits: Array, k: int, area: int) -> _Best:
    """The exact search, which merges the best so far with one chunk of columns after another."""
    width = min(n, _CHUNK_WIDTH, area)

    def merge(chunk: Array, best: _Best) -> _Best:
        candidates = closeness(chunk.astype(int) * width + jnp.arange(width))
        scores, places = jax.lax.top_k(jnp.concatenate([best[0], candidates], axis=1), k)
        kept = jnp.take_along_axis(best[1], jnp.minimum(places, k - 1), axis=1)
        return scores, jnp.where(places < k, kept, chunk.astype(jnp.int32) * width + places - k)

    shape = len(limits), k
    none = jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, jnp.int32)
    return jax.lax.fori_loop(0, limits.max() // width + 1, merge, none)


def _by_bins(closeness: _Scores, n: int, limits: Array, k: int, area: int) -> _Best:
    """Deal the columns into bins, and rank only the best of each (Chern et al., 2022).

    On a GPU `top_k` is a full sort, which would cost far more than the entries do.
    """
    bins = min(max(n, k), _BINS_PER_NEIGHBOUR * (k + 1))
    rounds = math.ceil(n / bins)
    dealt = closeness(jnp.arange(rounds * bins)).reshape(len(limits), rounds, bins)
    numbers = jax.lax.broadcasted_iota(jnp.int32, dealt.shape, 1)

    def nearer(one: _Best, other: _Best) -> _Best:
        """One pass gives the score and its place, where `max` and `argmax` would store `dealt`."""
        wins = (one[0] > other[0]) | ((one[0] == other[0]) & (one[1] < other[1]))
        return jnp.where(wins, one[0], other[0]), jnp.where(wins, one[1], other[1])

    none = jnp.float32(-jnp.inf), jnp.int32(0)
    best, winners = jax.lax.reduce((dealt, numbers), none, nearer, (1,))
    scores, places = jax.lax.top_k(best, k)
    return scores, jnp.take_along_axis(winners, places, axis=1) * bins + places
