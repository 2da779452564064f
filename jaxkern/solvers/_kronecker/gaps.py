"""The gaps of a grid, through the block S that the inverse of the whole matrix M has on them.

Filling the gaps with −S⁻¹(M⁻¹y) makes their coefficients 0, and the observed block of M has the
determinant det M det S (Jacobi's identity; Horn and Johnson 2013, section 0.8.4).
A *line* is a row of cells along the longest axis. Gaps on one line share most of the work of S.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.conjugate_gradient import Operator
from jaxkern._linalg.derivatives import derivative_of
from jaxkern._linalg.kronecker import KroneckerSum, Table, kronecker_product
from jaxkern._linalg.sparse_factor import map_small
from jaxkern._points.grid import Grid
from jaxkern._runtime.arithmetic import dot, log
from jaxkern._runtime.blocks import Blocks, map_blocks

_GAPS_PER_RUN, _NUMBERS_PER_BLOCK = 64, 2**23


class Gaps(NamedTuple):
    """The gaps in the order of their lines. A column of numbers on them follows that order."""

    matrix: KroneckerSum
    cells: Int[Array, " g"]
    lines: Int[Array, " g"]
    places: Int[Array, " g"]  # Along the line.

    @classmethod
    def of(cls, matrix: KroneckerSum, X: Grid) -> Self:
        size, cells = max(X.shape), jnp.asarray(X.gaps)
        stride = math.prod(X.shape[X.shape.index(size) + 1 :])
        lines = cells // (size * stride) * stride + cells % stride
        order = jnp.argsort(lines, stable=True)
        return cls(matrix, cells[order], lines[order], cells[order] // stride % size)

    def gathered(self, table: Table) -> Float[Array, "g t"]:
        return table.reshape(-1, table.shape[-1])[self.cells]

    def scattered(self, v: Float[Array, "g t"]) -> Table:
        shape = tuple(map(len, self.matrix.vectors))
        zeros = jnp.zeros((math.prod(shape), v.shape[1]), v.dtype)
        return zeros.at[self.cells].set(v).reshape(*shape, -1)

    def multiply(self, v: Float[Array, "g t"]) -> Float[Array, "g t"]:
        """S v."""
        return self.gathered(self.matrix.solve(self.scattered(v)))

    def completed(self, table: Table, inverse: Operator) -> Table:
        """The solution with the observed block of M, given the `inverse` of S."""
        if not len(self.cells):
            return self.matrix.solve(table)
        fill = inverse(self.gathered(self.matrix.solve(table)))
        return self.matrix.solve(table - self.scattered(fill))

    def block(self) -> Float[Array, "g g"]:
        """S, in O(g²) times the length of a line. Its derivative takes a solve for each gap."""
        (others, along, inverse), g = self._by_lines(), len(self.cells)
        lines, shape = math.prod(inverse.shape[:-1]), inverse.shape[:-1]
        size, rows = min(_GAPS_PER_RUN, -(-g // lines)), along[self.places]
        is_first = (jnp.diff(self.lines, prepend=-1) != 0) | (jnp.arange(g) % size == 0)
        starts = jnp.flatnonzero(is_first, size=min(g, lines + g // size), fill_value=g - 1)

        def with_run(block: Array, start: Array) -> tuple[Array, None]:
            """Its rows past the end of the line are wrong, until the next run overwrites them."""
            unit = (jnp.arange(lines) == self.lines[start]).astype(rows.dtype).reshape(*shape, 1)
            own = kronecker_product([q.T for q in others], unit) * inverse
            between = kronecker_product(others, own).reshape(lines, -1)[self.lines]
            run = start + jnp.arange(size)
            values = dot(between * rows, rows[jnp.minimum(run, g - 1)].T).T
            return block.at[run].set(values, mode="drop"), None

        block = jax.lax.scan(with_run, jnp.zeros((g, g), rows.dtype), starts)[0]
        return block + derivative_of(_by_solves, self)

    def preconditioner(self) -> tuple[Operator, Operator, Float[Array, ""]]:
        """For the P that keeps the entries of S within runs on a line: P⁻¹, a root, and log det."""
        others, along, inverse = self._by_lines()
        within = kronecker_product([q**2 for q in others], inverse).reshape(-1, len(along))
        runs = Blocks.of(len(self.cells), _GAPS_PER_RUN)

        def of_run(shifted: Array, places: Array) -> tuple[Array, Array, Array]:
            is_same = (shifted[:, None] == shifted[None, :]) & (shifted > 0)[:, None]
            entries = dot(along[places] * within[shifted - 1], along[places].T)
            identity = jnp.eye(runs.size, dtype=entries.dtype)
            factors = CholeskyFactors(jnp.where(is_same, entries, identity))
            upper = factors.triangle.upper
            return factors.solve(identity), upper.T, 2 * jnp.sum(log(jnp.diagonal(upper)))

        inverses, roots, logs = map_small(of_run, *map(runs.split, (self.lines + 1, self.places)))
        times = lambda blocks: lambda v: runs.join(dot(blocks, runs.split(v)))
        return times(inverses), times(roots), logs.sum()

    def _by_lines(self) -> tuple[list[Array], Array, Array]:
        """The bases across the lines and along them, and 1 over the spectrum, with a line last."""
        others = list(self.matrix.vectors)
        axis = max(range(len(others)), key=lambda axis: len(others[axis]))
        along = others.pop(axis)
        return others, along, jnp.moveaxis(1 / self.matrix.spectrum()[..., 0], axis, -1)


def in_table_blocks(fn: Callable[[Array], Array], total: int, matrix: KroneckerSum) -> Array:
    """`fn(arange(total))`, where each number needs a table."""
    return map_blocks(fn, total, tables_at_once(matrix))


def tables_at_once(matrix: KroneckerSum) -> int:
    return max(1, _NUMBERS_PER_BLOCK // math.prod(map(len, matrix.vectors)))


def _by_solves(gaps: Gaps) -> Float[Array, "g g"]:
    every, dtype = jnp.arange(len(gaps.cells)), gaps.matrix.shift.dtype
    rows = lambda own: gaps.multiply((every[:, None] == own[None, :]).astype(dtype)).T
    return in_table_blocks(rows, len(every), gaps.matrix)
