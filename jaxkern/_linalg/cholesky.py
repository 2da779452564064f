"""The Cholesky factorisation A = UᵀU."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg import panels
from jaxkern._linalg.factorization import Factorization


class Triangle(eqx.Module):
    """The factor U."""

    upper: Float[Array, "n n"]

    def whiten(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """U⁻ᵀb."""
        return panels.substitute(self.upper, b, is_transposed=True)

    def unwhiten(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """U⁻¹b."""
        return panels.substitute(self.upper, b, is_transposed=False)

    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """A⁻¹b."""
        return self.unwhiten(self.whiten(b))

    def whitening(self) -> Float[Array, "n n"]:
        """U⁻ᵀ."""
        return self.whiten(jnp.eye(len(self.upper), dtype=self.upper.dtype))


class CholeskyFactors(Factorization):
    """A matrix and its triangle, which is NaN unless the matrix is positive definite."""

    triangle: Triangle

    def __init__(self, matrix: Float[Array, "n n"]):
        self.matrix = matrix
        self.triangle = Triangle(panels.factorize(matrix))

    def relative_pivots(self) -> Float[Array, " n"]:
        """How much of each diagonal entry the earlier rows leave unexplained, in units of eps."""
        pivots, diagonal = jnp.diagonal(self.triangle.upper) ** 2, jnp.diagonal(self.matrix)
        return jax.lax.stop_gradient(pivots / diagonal / float(jnp.finfo(pivots.dtype).eps))

    def is_definite(self) -> Bool[Array, ""]:
        return jnp.all(self.relative_pivots() > 1)

    def _substitute(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.triangle.solve(b)

    def _log_pivots(self) -> Float[Array, " n"]:
        return 2 * jnp.log(jnp.diagonal(self.triangle.upper))

    def _invert(self) -> Float[Array, "n n"]:
        return panels.invert(self.triangle.upper)
