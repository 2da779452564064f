"""Algebra on many small matrices at once, with the batch as the last axis.

Each entry is then a vector of lanes, which suits a CPU's registers and a GPU's threads alike. No
LAPACK is called, whose batched routines can deadlock a CPU's thread pool.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_Tree = TypeVar("_Tree")


def product(a: Float[Array, "i k c"], b: Float[Array, "k j c"]) -> Float[Array, "i j c"]:
    """a b."""
    return _contracted(a[:, :, None], b[None], 1)


def transposed_product(a: Float[Array, "k i c"], b: Float[Array, "k j c"]) -> Float[Array, "i j c"]:
    """aᵀ b."""
    return _contracted(a[:, :, None], b[:, None], 0)


def product_by_transpose(
    a: Float[Array, "i k c"], b: Float[Array, "j k c"]
) -> Float[Array, "i j c"]:
    """a bᵀ."""
    return _contracted(a[:, None], b[None], 2)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _contracted(a: Array, b: Array, axis: int) -> Array:
    """The sum of a b over an axis.

    XLA hands a plain sum to a library, which on so short an axis is several times slower than the
    loop that XLA writes for any other reduction.
    """
    if (terms := a * b).shape[axis] == 1:
        return terms.squeeze(axis)
    add = lambda total, term: jax.lax.select(total == total, total + term, total)
    return jax.lax.reduce(terms, np.zeros((), terms.dtype), add, (axis,))


@_contracted.defjvp
def _contracted_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return _contracted(a, b, axis), jnp.sum(da * b + a * db, axis)


def identity_like(a: Float[Array, "i i c"]) -> Float[Array, "i i c"]:
    return jnp.zeros_like(a) + jnp.eye(len(a), dtype=a.dtype)[:, :, None]


def inverse(a: Float[Array, "i i c"]) -> Float[Array, "i i c"]:
    """By Gauss and Jordan. It does not pivot, so a + aᵀ should be positive definite."""

    def eliminate(a: Array, k: Array) -> tuple[Array, None]:
        is_pivot = jnp.arange(len(a)) == k
        in_row, in_column = is_pivot[:, None, None], is_pivot[None, :, None]
        row = jnp.where(in_column, 1, a[k][None]) / a[k, k][None, None]
        return jnp.where(in_row, row, jnp.where(in_column, 0, a) - a[:, k][:, None] * row), None

    return jax.lax.scan(eliminate, a, jnp.arange(len(a)))[0]


def before_and_after(
    join: Callable[[_Tree, _Tree], _Tree], lanes: _Tree, neutral: _Tree
) -> tuple[_Tree, _Tree]:
    """For each lane, the associative `join` of all lanes before it, and that of all after it.

    The reach doubles in each round (Hillis and Steele, 1986), so `join` is compiled only once.
    """
    count = jax.tree.leaves(lanes)[0].shape[-1]
    places = jnp.arange(count)

    def moved(tree: _Tree, by: Array | int) -> _Tree:
        is_inside = (places >= by) & (places < count + by)
        move = lambda a, b: jnp.where(jnp.broadcast_to(is_inside, a.shape), jnp.roll(a, by, -1), b)
        return jax.tree.map(move, tree, neutral)

    def extend(sides: tuple[_Tree, _Tree], reach: Array) -> tuple[tuple[_Tree, _Tree], None]:
        before, after = sides
        beside = lambda *trees: jax.tree.map(lambda *a: jnp.concatenate(a, -1), *trees)
        both = join(beside(moved(before, reach), after), beside(before, moved(after, -reach)))
        half = lambda part: jax.tree.map(lambda a: a[..., part], both)
        return (half(slice(count)), half(slice(count, None))), None

    reaches = 2 ** jnp.arange(max(count - 2, 0).bit_length())
    return jax.lax.scan(extend, (moved(lanes, 1), moved(lanes, -1)), reaches)[0]
