"""The Cholesky factorisation A = UᵀU."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.factorization import Factorization, InverseForm
from jaxkern._runtime.arithmetic import dot

_ROWS_PER_PANEL = 400
_MOST_PANELS = 10


class Triangle(InverseForm):
    """The factor U. By rows it lies in memory as LAPACK's lower factor does, which saves copies."""

    upper: Float[Array, "n n"]

    def whiten(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """U⁻ᵀb."""
        return jax.lax.linalg.triangular_solve(self.upper.T, b, left_side=True, lower=True)

    def unwhiten(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """U⁻¹b."""
        return jax.lax.linalg.triangular_solve(
            self.upper.T, b, left_side=True, lower=True, transpose_a=True
        )

    def halves(self, u: Float[Array, "n m"]) -> tuple[Float[Array, "n m"], Float[Array, "n m"]]:
        white = self.whiten(u)
        return white, white


class CholeskyFactors(Factorization):
    """A matrix and its triangle, which is NaN unless the matrix is positive definite."""

    triangle: Triangle

    def __init__(self, matrix: Float[Array, "n n"]):
        self.matrix = matrix
        self.triangle = Triangle(jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T)

    def relative_pivots(self) -> Float[Array, " n"]:
        """How much of each diagonal entry the earlier rows leave unexplained, in units of eps."""
        pivots, diagonal = jnp.diagonal(self.triangle.upper) ** 2, jnp.diagonal(self.matrix)
        return jax.lax.stop_gradient(pivots / diagonal / float(jnp.finfo(pivots.dtype).eps))

    def is_definite(self) -> Bool[Array, ""]:
        return jnp.all(self.relative_pivots() > 1)

    def inverse_form(self) -> Triangle:
        return self.triangle

    def _substitute(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.triangle.unwhiten(self.triangle.whiten(b))

    def _log_pivots(self) -> Float[Array, " n"]:
        return 2 * jnp.log(jnp.diagonal(self.triangle.upper))

    def _invert(self) -> Float[Array, "n n"]:
        upper = self.triangle.upper
        panels = min(_MOST_PANELS, round(len(upper) / _ROWS_PER_PANEL))
        if panels < 2:
            return self._substitute(jnp.eye(len(upper), dtype=upper.dtype))
        return _invert_by_panels(upper, panels)


def _invert_by_panels(upper: Float[Array, "n n"], panels: int) -> Float[Array, "n n"]:
    """Grow the inverse from its last corner, by Takahashi's recurrence.

    That takes 2n³/3 operations, all in large products, where two substitutions take 2n³.
    """
    edges = [len(upper) * panel // panels for panel in range(panels, -1, -1)]
    inverse = jnp.zeros((0, 0), upper.dtype)
    for stop, start in itertools.pairwise(edges):
        pivot = Triangle(upper[start:stop, start:stop])
        root = pivot.unwhiten(jnp.eye(stop - start, dtype=upper.dtype))
        coupling = dot(root, upper[start:stop, stop:])
        side = -dot(coupling, inverse)
        corner = dot(root, root.T) - dot(side, coupling.T)
        # Left alone, the antisymmetric part of the rounding would grow from panel to panel.
        inverse = jnp.block([[(corner + corner.T) / 2, side], [side.T, inverse]])
    return inverse
