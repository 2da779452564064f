"""The linear system that a solver is given."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxkern._kernel import tiles
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.tiles import adjusted
from jaxkern._measurements.evaluation import entries, gram_diagonal
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, take
from jaxkern._runtime.guarded import safe_sqrt


class System(eqx.Module):
    """The linear system B x = S y that a solver solves, with B = S K S + diag(penalty).

    K is the Gram matrix, and the diagonal matrix S holds the square roots of the weights. The
    coefficients of the function are S x. A row of weight 0 has a 1 on the diagonal of B, and drops
    out. Every array is in the working dtype.

    Attributes:
        kernel: The kernel.
        points: The n points, or measurements.
        targets: y less the prior mean, with a column for each output.
        penalty: One number, or one for each row.
        weights: One for each row, or `None` if all are 1.
        key: The source of any random estimate, or `None` for `jax.random.key(0)`.

    >>> system = jk.solvers.System(jk.linear(), jnp.arange(2.0), jnp.ones((2, 1)), jnp.array(0.5))
    >>> system.matrix().tolist()
    [[0.5, 0.0], [0.0, 1.5]]
    """

    kernel: Kernel
    points: Points
    targets: Float[Array, "n q"]
    penalty: Float[Array, "*n"]
    weights: Float[Array, " n"] | None = None
    key: PRNGKeyArray | None = None

    @property
    def rows(self) -> int:
        """n."""
        return len(self.targets)

    @property
    def dtype(self) -> np.dtype:
        """The working dtype."""
        return self.penalty.dtype

    def matrix(self, absent: Float[Array, ""] | float = 1.0) -> Float[Array, "n n"]:
        """The whole of B. A row of weight 0 gets `absent` on the diagonal."""
        penalties = self.penalties(absent)

        def penalised(block: Array, rows: Array, columns: Array) -> Array:
            """Within the tiles, this costs no further pass over the matrix."""
            is_diagonal = rows[:, None] == columns[None, :]
            return block + jnp.where(is_diagonal, penalties[rows, None], 0)

        return tiles.assemble_symmetric(adjusted(self.weighted_entries(), penalised), self.rows)

    def multiply(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """B v, in O(n) memory."""
        return tiles.multiply(self.weighted_entries(), self.rows, v) + self.penalties()[:, None] * v

    def present(self) -> Bool[Array, " n"]:
        """Which rows have a weight above 0."""
        return jnp.ones(self.rows, bool) if self.weights is None else self.weights > 0

    def rows_present(self) -> Float[Array, ""]:
        return jnp.sum(self.present(), dtype=self.dtype)

    def root_weights(self) -> Float[Array, " n"]:
        """The diagonal of S."""
        return jnp.ones(self.rows, self.dtype) if self.weights is None else safe_sqrt(self.weights)

    def right_side(self) -> Float[Array, "n q"]:
        """S y."""
        return self.root_weights()[:, None] * self.targets

    def penalties(self, absent: Float[Array, ""] | float = 1.0) -> Float[Array, " n"]:
        """What is added to the diagonal of S K S. A row of weight 0 gets `absent`."""
        return jnp.where(self.present(), self.penalty, absent).astype(self.dtype)

    def prior_variances(self) -> Float[Array, " n"]:
        """The diagonal of S K S."""
        return self.root_weights() ** 2 * gram_diagonal(self.kernel, self.points, self.dtype)

    def weighted_entries(self) -> Entries:
        """The function that gives any block of S K S."""
        block = entries(self.kernel, self.points, self.points, self.dtype)
        if self.weights is None:
            return block
        roots = self.root_weights()
        return adjusted(block, lambda values, i, j: values * (roots[i, None] * roots[None, j]))

    def take(self, rows: Int[Array | np.ndarray, " r"]) -> Self:
        """Only these rows."""
        points, targets, weights = take((self.points, self.targets, self.weights), rows)
        penalty = self.penalty[rows] if self.penalty.ndim else self.penalty
        return replace(self, points=points, targets=targets, weights=weights, penalty=penalty)

    def take_padded(self, rows: Int[Array, " r"]) -> Self:
        """As `take`, where a row past the end is an absent copy of the last one."""
        taken, is_real = self.take(jnp.minimum(rows, self.rows - 1)), rows < self.rows
        weights = is_real.astype(self.dtype)
        return replace(taken, weights=weights if taken.weights is None else taken.weights * weights)


def with_unit_noise(system: System, weights: Float[Array, " n"], targets: Any = None) -> System:
    """The system I + S K S of the same points, with these weights."""
    targets = jnp.zeros_like(weights)[:, None] if targets is None else targets
    return replace(system, targets=targets, penalty=jnp.ones((), weights.dtype), weights=weights)
