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

from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._runtime.blocks import Blocks, map_blocks
from jaxkern._runtime.device import by_platform, sized
from jaxkern._runtime.memory import Area

_CPU_ROWS, _ACCELERATOR_ROWS = 64, 2048  # In one block of a substitution.


def inverse_factor(
    submatrices: Callable[[Int[Array, "g k"]], Float[Array, "g k k"]],
    neighbours: Int[Array, "n k"],
    group: int,
) -> Float[Array, "n k"]:
    """The values of G, `group` rows at a time. A row is NaN if its submatrix is not definite."""
    factor_group = lambda rows: last_rows(used_only(submatrices, neighbours[rows]))
    return map_blocks(factor_group, len(neighbours), group)


def used_only(
    submatrices: Callable[[Int[Array, "g k"]], Float[Array, "g k k"]], neighbours: Int[Array, "g k"]
) -> Float[Array, "g k k"]:
    """The submatrices, with the row and column of the identity in the place of each −1."""
    matrices, is_used = submatrices(jnp.maximum(neighbours, 0)), neighbours >= 0
    identity = jnp.eye(neighbours.shape[1], dtype=matrices.dtype)[None]
    return jnp.where(is_used[:, :, None] & is_used[:, None, :], matrices, identity)


@jax.custom_jvp
def last_rows(matrices: Float[Array, "g k k"]) -> Float[Array, "g k"]:
    """The last row of the inverse of each lower Cholesky factor."""
    return map_small(lambda matrix: _last_row(CholeskyFactors(matrix).triangle), matrices)


@last_rows.defjvp
def _last_rows_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """For the row g of A it is g (gᵀ dA g)/2 − A⁻¹ dA g, so no factorisation is differentiated."""

    def factored(matrix: Array) -> tuple[Triangle, Array]:
        triangle = CholeskyFactors(matrix).triangle
        return triangle, _last_row(triangle)

    triangles, rows = map_small(factored, *primals)
    changes = jnp.sum(tangents[0] * rows[:, None, :], axis=2)
    solve = lambda triangle, change: triangle.solve(change[:, None])[:, 0]
    along = jnp.sum(rows * changes, axis=1, keepdims=True)
    return rows, rows * along / 2 - map_small(solve, triangles, changes)


def _last_row(triangle: Triangle) -> Float[Array, " k"]:
    return triangle.unwhiten(jnp.eye(len(triangle.upper), dtype=triangle.upper.dtype)[:, -1:])[:, 0]


def map_small(fn: Callable[..., Any], *stacks: Any) -> Any:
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
    zero = jnp.zeros((len(factors), v.shape[1]), v.dtype)
    return _over_neighbours(add, zero, neighbours, factors)


def multiply_transposed(
    neighbours: Array, factors: Array, v: Float[Array, "n q"], m: int
) -> Float[Array, "m q"]:
    """Gᵀ v, for a G of `m` columns."""
    add = lambda total, columns, values: total.at[columns].add(values[:, :, None] * v[None])
    return _over_neighbours(add, jnp.zeros((m, v.shape[1]), v.dtype), neighbours, factors)


def solve_normal(
    neighbours: Int[Array, "n k"], factors: Float[Array, "n k"], b: Float[Array, "n q"]
) -> Float[Array, "n q"]:
    """(GᵀG)⁻¹b, for rows whose neighbours all come before them.

    Substitution takes a block of rows at a time, and solves within it as for a dense triangle.
    """
    n = len(b)

    def normal(x: Array) -> Array:
        return multiply_transposed(neighbours, factors, multiply(neighbours, factors, x), n)

    def substitute(b: Array, size: int) -> Array:
        blocks = Blocks.of(n, size)
        places, starts = jnp.arange(blocks.size), blocks.size * jnp.arange(blocks.number)
        rows = starts.astype(neighbours.dtype), blocks.split(neighbours), blocks.split(factors)

        def pieces(start: Array, columns: Array, values: Array) -> tuple[Triangle, Array]:
            is_inside = columns >= start
            within = jnp.where(is_inside, columns - start, blocks.size), places[:, None]
            upper = jnp.diag((start + places >= n).astype(b.dtype))
            inside = Triangle(upper.at[within].add(values, mode="drop"))
            return inside, jnp.where(is_inside, 0, values)

        def backwards(left: Array, block: Any) -> tuple[Array, Array]:
            (triangle, outside), (start, columns, _) = pieces(*block), block
            own = triangle.unwhiten(jax.lax.dynamic_slice_in_dim(left, start, blocks.size))
            return left.at[columns].add(-outside[:, :, None] * own[:, None, :]), own

        def forwards(x: Array, block: Any) -> tuple[Array, None]:
            (triangle, outside), (start, columns, _, own) = pieces(*block[:3]), block
            own = triangle.whiten(own - jnp.sum(outside[:, :, None] * x[columns], axis=1))
            return jax.lax.dynamic_update_slice_in_dim(x, own, start, 0), None

        padded = blocks.split(b).reshape(-1, b.shape[1])
        half = jax.lax.scan(backwards, padded, rows, reverse=True)[1]
        return jax.lax.scan(forwards, jnp.zeros_like(padded), (*rows, half))[0][:n]

    def run(_: Any, b: Array) -> Array:
        in_blocks = lambda size: substitute(b, size)
        return sized(in_blocks, cpu=_CPU_ROWS, accelerator=_ACCELERATOR_ROWS, most=n)

    return jax.lax.custom_linear_solve(normal, b, run, symmetric=True)


def _over_neighbours(
    add: Callable[..., Array], zero: Array, neighbours: Array, factors: Array
) -> Array:
    """A CPU takes one neighbour of every row at a time, and an accelerator as many as fit."""

    def in_groups(size: int) -> Array:
        groups = Blocks.of(factors.shape[1], size)
        step: Any = lambda total, group: (add(total, *group), None)
        return jax.lax.scan(step, zero, (groups.split(neighbours.T), groups.split(factors.T)))[0]

    return sized(in_groups, cpu=1, accelerator=Area.of(zero.itemsize).accelerator // zero.size)
