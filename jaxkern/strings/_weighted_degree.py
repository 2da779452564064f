"""The weighted degree kernel, for strings that are aligned at their first letter."""

import functools
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._counting.counts import Counting, LevelEntries
from jaxkern._counting.packing import one_at_a_time
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import constrained
from jaxkern._points.conversion import whole_number
from jaxkern._points.ragged import Ragged
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.device import sized
from jaxkern.strings._encoding import Strings

_WORD = 32  # The matches at this many positions are the bits of one integer.
# Strings of like length are compared this many against this many.
_CPU_GROUP, _ACCELERATOR_GROUP = 64, 1024


class WeightedDegree(Counting):
    """The kernel of Rätsch and Sonnenburg (2004)."""

    degree: int = eqx.field(static=True)
    weights: Any
    printed_name = "weighted_degree"
    set_class = Strings

    def level_weights(self) -> Array:
        return self.weights

    def block_counts(self, X: Strings, Z: Strings, dtype: np.dtype) -> LevelEntries:
        return lambda left, right: one_at_a_time(
            _aligned_matches, (X.letters, Z.letters, left, right), self.degree
        ).astype(dtype)

    def own_counts(self, X: Strings, dtype: np.dtype) -> Float[Array, "levels n"]:
        shorter = jnp.arange(self.degree, dtype=jnp.int32)[:, None]
        return jnp.maximum(X.letters.sizes(X.rows)[None, :] - shorter, 0).astype(dtype)


def _aligned_matches(
    x: Ragged, z: Ragged, left: Array, right: Array, degree: int
) -> Int[Array, "degree b c"]:
    work = functools.partial(_in_groups, x, z, left, right, degree)
    most = max(len(left), len(right))
    return sized(work, cpu=_CPU_GROUP, accelerator=_ACCELERATOR_GROUP, most=most)


def _in_groups(x: Ragged, z: Ragged, left: Array, right: Array, degree: int, size: int) -> Array:
    def groups(letters: Ragged, items: Array) -> tuple[Array, Array]:
        """The items in groups by length, and where each went."""
        order, blocks = jnp.argsort(letters.sizes(items)), Blocks.of(len(items), size)
        return items[order][jax.vmap(blocks.rows)(jnp.arange(blocks.number))], jnp.argsort(order)

    (lefts, rows), (rights, columns) = groups(x, left), groups(z, right)
    strip = lambda own: jax.lax.map(lambda other: _group_matches(x, z, own, other, degree), rights)
    counts = jax.lax.map(strip, lefts).transpose(2, 0, 3, 1, 4)
    return counts.reshape(degree, lefts.size, rights.size)[:, rows][:, :, columns]


def _group_matches(x: Ragged, z: Ragged, left: Array, right: Array, degree: int) -> Array:
    def window(letters: Ragged, items: Array, first: Array, past_end: int) -> Array:
        offsets = first + jnp.arange(_WORD, dtype=jnp.int32)[:, None]
        codes = letters.values[letters.starts[items][None, :] + offsets]
        return jnp.where(offsets < letters.sizes(items)[None, :], codes, past_end)

    def next_word(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        first, before, counts = state
        ours, theirs = window(x, left, first, -1), window(z, right, first, -2)
        bits = (
            (ours[bit][:, None] == theirs[bit][None, :]).astype(jnp.uint32) << bit
            for bit in range(_WORD)
        )
        matches = functools.reduce(operator.or_, bits)
        # At level d, a bit says that a run of d matches ends at its position.
        longer = lambda runs, earlier: (matches & ((runs << 1) | (earlier >> (_WORD - 1))), runs)
        runs = jax.lax.scan(longer, matches, before)[1]
        return first + _WORD, runs, counts + jax.lax.population_count(runs)

    reach = jnp.minimum(x.sizes(left).max(), z.sizes(right).max())
    zero = jnp.zeros((degree, len(left), len(right)), jnp.uint32)
    start = jnp.int32(0), zero, zero
    return jax.lax.while_loop(lambda state: state[0] < reach, next_word, start)[2]


def weighted_degree(degree: int) -> Kernel:
    """A kernel that counts the substrings that two strings share at the same position.

    With D the `degree`, it is Σ_{d ≤ D} β_d × the number of positions at which both strings have
    the same d letters.

    The `weights` β, of shape `(degree,)`, start at 2(D − d + 1)/(D(D + 1)) and are learnable.

    >>> X = jk.strings.encode(["GATT", "GAC"])
    >>> round(float(jk.strings.weighted_degree(2)(X[0], X[1])), 4)  # 2 × 2/3 + 1 × 1/3
    1.6667
    """
    degree = whole_number(degree, "degree", 1)
    start = 2 * np.arange(degree, 0, -1) / (degree * (degree + 1))
    return WeightedDegree(degree, constrained(start, "weights", 0.0))
