"""Work on the rows of a set a block at a time, in bounded memory."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

_HOST_BLOCK_ENTRIES = 2**22


class Blocks(NamedTuple):
    """`total` rows cut into `number` blocks of `size` rows. The last block is padded."""

    total: int
    number: int
    size: int

    @classmethod
    def of(cls, total: int, largest: int) -> "Blocks":
        """Blocks of at most `largest` rows, evened out so that little is padding."""
        return cls.divided(total, max(1, math.ceil(total / max(1, largest))))

    @classmethod
    def divided(cls, total: int, number: int) -> "Blocks":
        """Exactly `number` blocks."""
        return cls(total, number, math.ceil(total / number))

    def rows(self, block: Int[Array, ""] | int) -> Int[Array, " size"]:
        """The rows of one block. Padding repeats the last row, which is safe to evaluate."""
        return jnp.minimum(block * self.size + jnp.arange(self.size), self.total - 1)

    def present(self, block: Int[Array, ""] | int) -> Bool[Array, " size"]:
        """Which rows of one block are not padding."""
        return block * self.size + jnp.arange(self.size) < self.total

    def split(self, values: Array) -> Array:
        """Shape `(total, ...)` to `(number, size, ...)`, padded with zeros."""
        padding = [(0, self.number * self.size - self.total)] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, padding).reshape(self.number, self.size, *values.shape[1:])

    def join(self, values: Array) -> Array:
        """The inverse of `split`."""
        return values.reshape(self.number * self.size, *values.shape[2:])[: self.total]


def even_edges(total: Any, number: int) -> Any:
    """The `number` + 1 edges of equal stretches of `total` rows, which may be traced."""
    places = np.arange(number + 1)
    return places * (total // number) + places * (total % number) // number  # None overflows.


def map_blocks(fn: Callable[[Int[Array, " size"]], PyTree], total: int, largest: int) -> PyTree:
    """`fn(arange(total))`, with `fn` and its gradient seeing at most `largest` rows at once."""
    blocks = Blocks.of(total, largest)
    if blocks.number == 1:
        return fn(jnp.arange(total))
    one_block = jax.checkpoint(lambda block: fn(blocks.rows(block)))
    return jax.tree.map(blocks.join, jax.lax.map(one_block, jnp.arange(blocks.number)))


def sum_blocks(fn: Callable[..., PyTree], number: int, *stacked: Array) -> PyTree:
    """The sum of `fn(block, *pieces)` over the blocks, each with its piece of every stack."""
    blocks = (jnp.arange(number), *stacked)
    add = lambda total, block: (jax.tree.map(operator.add, total, fn(*block)), None)
    return jax.lax.scan(add, zero_carry(fn, *(stack[0] for stack in blocks)), blocks)[0]


def zero_carry(fn: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Zeros from which a scan can sum the results of `fn`.

    Inside a user's `shard_map`, a carry must vary over the same axes as what is added to it.
    """

    def zeros(like: Any) -> Array:
        axes = tuple(getattr(like.manual_axis_type, "varying", ()))
        return jax.lax.pcast(jnp.zeros(like.shape, like.dtype), axes, to="varying")

    return jax.tree.map(zeros, jax.eval_shape(fn, *arguments))


def host_blocks(array: np.ndarray) -> Iterator[slice]:
    """Slices that cover the rows of a host array, each small enough to copy."""
    step = max(1, _HOST_BLOCK_ENTRIES // max(1, math.prod(array.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(array), step))


def map_columns(fn: Callable[..., PyTree], *tables: Array) -> PyTree:
    """`fn` of each column of the tables in turn, compiled once. Its arrays gain a leading axis."""
    if tables[0].shape[1] == 1:
        stack = lambda leaf: leaf[None] if eqx.is_array(leaf) else leaf
        return jax.tree.map(stack, fn(*(table[:, 0] for table in tables)))
    rest = []

    def arrays_of(columns: list[Array]) -> PyTree:
        arrays, others = eqx.partition(fn(*columns), eqx.is_array)
        rest.append(others)
        return arrays

    return eqx.combine(jax.lax.map(arrays_of, [table.T for table in tables]), rest[0])
