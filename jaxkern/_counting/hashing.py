"""A fixed 64-bit hash in two 32-bit words, the same in NumPy and JAX, with x64 on or off."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

_ROUND_KEYS = np.array([0x9E3779B9, 0x3C6EF372, 0xDAA66D2B, 0x78DDE6E4], np.uint32)


class Key(NamedTuple):
    """Arrays of 64-bit hashes, as their high and low words."""

    high: Any
    low: Any

    def absorb(self, high: Any, low: Any = 0) -> "Key":
        """The key of what this one stands for, followed by the given words."""
        left, right = self.high ^ high, self.low ^ low
        for round_key in _ROUND_KEYS:  # A Feistel network, so no two states merge.
            left, right = right, left ^ _scrambled(right + round_key)
        return Key(left, right)


def _scrambled(word: Any) -> Any:
    """The finaliser of MurmurHash3."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def representatives(keys: Key, used: Bool[Array, " n"]) -> Int[Array, " n"]:
    """For each used key, the position of one of its equals, the same for all of them.

    In each round the keys that are left compete for the slots of a hash table, and those equal
    to a winner are done. That takes a few linear passes, where a sort is ten times slower.
    """
    positions = jnp.arange(len(used), dtype=jnp.int32)
    capacity = 1 << (2 * len(used)).bit_length()

    def compete(state: tuple[Array, Array]) -> tuple[Array, Array]:
        found, salt = state
        slots = (_scrambled(keys.low + salt) + keys.high * salt) & np.uint32(capacity - 1)
        slots = jnp.where(found < 0, slots.astype(jnp.int32), capacity)
        winners = jnp.zeros(capacity + 1, jnp.int32).at[slots].max(positions)[slots]
        is_equal = (keys.high[winners] == keys.high) & (keys.low[winners] == keys.low)
        return jnp.where((found < 0) & is_equal, winners, found), salt + 2

    start = jnp.where(used, -1, positions), jnp.uint32(1)
    return jax.lax.while_loop(lambda state: state[0].min() < 0, compete, start)[0]
