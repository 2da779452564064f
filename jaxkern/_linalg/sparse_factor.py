"""A sparse inverse Cholesky factor G, in which each row is conditioned on a few earlier ones.

GᵀG approximates the inverse of the matrix. It is the approximation of Vecchia (1988), and the
factorized sparse approximate inverse of Kolotilina and Yeremin (1993). Row i of G has the values
`factors[i]` in the columns `neighbours[i]`, of which the last is i, and −1 stands for none.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._runtime.blocks import Blocks, map_blocks
from jaxkern._runtime.device import by_platform, sized
from jaxkern._runtime.memory import Area


def inverse_factor(
    submatrices: Callable[[Int[Array, "g k"]], Float[Array, "g k k"]],
    neighbours: Int[Array, "n k"],
    group: int,
) -> Float[Array, "n k"]:
    """The values of G, `group` rows at a time. A row is NaN if its submatrix is not definite."""

    def last_row(submatrix: Array, is_used: Array) -> Array:
        identity = jnp.eye(len(submatrix), dtype=submatrix.dtype)
        used = jnp.where(is_used[:, None] & is_used[None, :], submatrix, identity)
        return CholeskyFactors(used).triangle.unwhiten(identity[:, -1:])[:, 0]

    def factor_group(rows: Array) -> Array:
        return map_small(
            last_row, submatrices(jnp.maximum(neighbours[rows], 0)), neighbours[rows] >= 0
        )

    return map_blocks(factor_group, len(neighbours), group)


def map_small(fn: Callable[..., Array], *stacks: Array) -> Array:
    """`vmap` for dense algebra on small matrices.

    A CPU takes one at a time, which stays in its cache. A batched LAPACK call can also deadlock,
    as it blocks a thread of the pool while it waits for the others.
    """
    return by_platform(
        cpu=lambda: jax.lax.map(lambda members: fn(*members), stacks),
        accelerator=lambda: jax.vmap(fn)(*stacks),
    )


def multiply(neighbours: Array, factors: Array, v: Float[Array, "m q"]) -> Float[Array, "n q"]:
    """G v."""
    add = lambda total, columns, values: total + jnp.sum(values[:, :, None] * v[columns], axis=0)
    return _over_neighbours(
        add, jnp.zeros((len(factors), v.shape[1]), v.dtype), neighbours, factors
    )


def multiply_transposed(
    neighbours: Array, factors: Array, v: Float[Array, "n q"], m: int
) -> Float[Array, "m q"]:
    """Gᵀ v, for a G of `m` columns."""
    add = lambda total, columns, values: total.at[columns].add(values[:, :, None] * v[None])
    return _over_neighbours(add, jnp.zeros((m, v.shape[1]), v.dtype), neighbours, factors)


def _over_neighbours(
    add: Callable[..., Array], zero: Array, neighbours: Array, factors: Array
) -> Array:
    """A CPU takes one neighbour of every row at a time, and an accelerator as many as fit."""

    def in_groups(size: int) -> Array:
        groups = Blocks.of(factors.shape[1], size)
        step: Any = lambda total, group: (add(total, *group), None)
        return jax.lax.scan(step, zero, (groups.split(neighbours.T), groups.split(factors.T)))[0]

    return sized(in_groups, cpu=1, accelerator=Area.of(zero.itemsize).accelerator // zero.size)
