"""Factorisation by eigenvalues, which also serves singular matrices."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.factorization import Factorization
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import reciprocal, safe_sqrt

_NEGATIVE_SLACK = 100  # An eigenvalue this many noise floors below 0 is not rounding.


class SpectralFactors(Factorization):
    eigenvalues: Float[Array, " n"]
    eigenvectors: Float[Array, "n n"]

    @classmethod
    def of(cls, matrix: Float[Array, "n n"]) -> "SpectralFactors":
        return SpectralFactors(matrix, *jnp.linalg.eigh(matrix))

    def shifted(self, shift: Float[Array, ""]) -> "SpectralFactors":
        """The factors of A + shift I."""
        identity = jnp.eye(len(self.matrix), dtype=self.matrix.dtype)
        return SpectralFactors(
            self.matrix + shift * identity, self.eigenvalues + shift, self.eigenvectors
        )

    def largest(self) -> Float[Array, ""]:
        peak = jax.lax.stop_gradient(jnp.max(jnp.abs(self.eigenvalues)))
        return jnp.where(peak == 0, 1, peak)

    def noise_floor(self) -> Float[Array, ""]:
        """Eigenvalues below this cannot be told from 0."""
        eps = float(jnp.finfo(self.eigenvalues.dtype).eps)
        return max(4, math.sqrt(len(self.eigenvalues)) / 2) * eps * self.largest()

    def is_definite(self) -> Bool[Array, ""]:
        return jnp.all(self.eigenvalues > self.noise_floor())

    def is_semidefinite(self) -> Bool[Array, ""]:
        return jnp.all(self.eigenvalues > -_NEGATIVE_SLACK * self.noise_floor())

    def _substitute(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return dot(self.eigenvectors, dot(self.eigenvectors.T, b) / self.eigenvalues[:, None])

    def _invert(self) -> Float[Array, "n n"]:
        return dot(self.eigenvectors / self.eigenvalues[None, :], self.eigenvectors.T)

    def _invert_diagonal(self) -> Float[Array, " n"]:
        return dot(self.eigenvectors**2, 1 / self.eigenvalues)

    def _log_pivots(self) -> Float[Array, " n"]:
        return jnp.log(self.eigenvalues)


class PseudoInverse(SpectralFactors):
    """Factors whose `solve` gives the least-squares solution of least norm.

    With N the projector on the null space, A⁺b = (A + cN)⁻¹(b − Nb). That matrix is definite, so
    only N needs a derivative rule of its own.
    """

    null: Float[Array, "n n"]
    nullity: Float[Array, ""]

    def __init__(self, factors: SpectralFactors):
        is_null = factors.eigenvalues <= factors.noise_floor()
        self.null = _null_projector(factors)
        self.nullity = jnp.sum(is_null, dtype=self.null.dtype)
        self.matrix = factors.matrix + factors.largest() * self.null
        self.eigenvalues = jnp.where(is_null, factors.largest(), factors.eigenvalues)
        self.eigenvectors = factors.eigenvectors

    def is_definite(self) -> Bool[Array, ""]:
        return self.nullity == 0

    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return super().solve(b - dot(self.null, b))


@jax.custom_jvp
def _null_projector(factors: SpectralFactors) -> Array:
    is_null = factors.eigenvalues <= factors.noise_floor()
    return dot(jnp.where(is_null[None, :], factors.eigenvectors, 0), factors.eigenvectors.T)


@_null_projector.defjvp
def _null_projector_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    completed = PseudoInverse(*primals)
    pseudo_inverse = completed.inverse() - completed.null / completed.largest()
    half = dot(pseudo_inverse, dot(tangents[0].matrix, completed.null))
    return completed.null, -half - half.T


@jax.custom_jvp
def square_root(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The symmetric root of a semidefinite matrix; repeated eigenvalues do not hurt its slope."""
    roots, vectors = _roots(matrix)
    return dot(vectors * roots[None, :], vectors.T)


@square_root.defjvp
def _square_root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    roots, vectors = _roots(*primals)
    gain = reciprocal(roots[:, None] + roots[None, :])
    rotated = dot(vectors.T, dot(tangents[0], vectors))
    return square_root(*primals), dot(vectors, dot(gain * rotated, vectors.T))


def _roots(matrix: Array) -> tuple[Array, Array]:
    factors = SpectralFactors.of(matrix)
    is_null = factors.eigenvalues <= factors.noise_floor()
    return safe_sqrt(jnp.where(is_null, 0, factors.eigenvalues)), factors.eigenvectors
