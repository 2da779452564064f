"""Factorisation by eigenvalues, which also serves singular matrices."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._errors import InputError
from jaxkern._linalg.factorization import Factorization
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.device import platform_in_use
from jaxkern._runtime.guarded import reciprocal, safe_sqrt

# An eigenvalue this many noise floors below 0 is not rounding. The floor is what `eigh` errs by,
# and the entries of a Gram matrix may themselves be off by a few dozen eps.
_MOST_NEGATIVE = 100
# cuSOLVER is reported to fail from about here, in any memory, and a TPU to compile for ten minutes.
_MOST_ROWS_OF_EIGH = {"gpu": 23_000, "tpu": 4_000}


class SpectralFactors(Factorization):
    """The eigendecomposition of a symmetric matrix, with eigenvalues rising."""

    eigenvalues: Float[Array, " n"]
    eigenvectors: Float[Array, "n n"]

    @classmethod
    def of(cls, matrix: Float[Array, "n n"]) -> "SpectralFactors":
        return SpectralFactors(matrix, *jnp.linalg.eigh(matrix))

    def shifted(self, shift: Float[Array, ""]) -> "SpectralFactors":
        """The factors of A + shift I."""
        identity = jnp.eye(len(self.matrix), dtype=self.matrix.dtype)
        matrix = self.matrix + shift * identity
        return SpectralFactors(matrix, self.eigenvalues + shift, self.eigenvectors)

    def largest(self) -> Float[Array, ""]:
        peak = jax.lax.stop_gradient(jnp.max(jnp.abs(self.eigenvalues)))
        return jnp.where(peak == 0, 1, peak)

    def noise_floor(self, cancelled: Any = 0.0) -> Float[Array, ""]:
        """Eigenvalues below this cannot be told from 0.

        `cancelled` is the trace of anything that was subtracted to make the matrix. Rounding errors
        of random sign add up as √n, and in a small matrix reach a few eps.
        """
        eps = float(jnp.finfo(self.eigenvalues.dtype).eps)
        return max(4, math.sqrt(len(self.eigenvalues)) / 2) * eps * (self.largest() + cancelled)

    def is_definite(self) -> Bool[Array, ""]:
        return jnp.all(self.eigenvalues > self.noise_floor())

    def is_semidefinite(self, cancelled: Any = 0.0) -> Bool[Array, ""]:
        return jnp.all(self.eigenvalues > -_MOST_NEGATIVE * self.noise_floor(cancelled))

    def resolved(self, cancelled: Any = 0.0) -> Float[Array, " n"]:
        """The eigenvalues, with those under the noise floor set to 0."""
        return jnp.where(self.eigenvalues <= self.noise_floor(cancelled), 0, self.eigenvalues)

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
    only N needs a derivative rule of its own: dN = −A⁺ dA N − N dA A⁺ (Golub and Pereyra, 1973).
    """

    null: Float[Array, "n n"]
    nullity: Float[Array, ""]

    def __init__(self, factors: SpectralFactors):
        is_null = factors.resolved() == 0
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
    return from_spectrum(factors.eigenvectors, factors.resolved() == 0)


@_null_projector.defjvp
def _null_projector_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    completed = PseudoInverse(*primals)
    pseudo_inverse = completed.inverted()[0] - completed.null / completed.largest()
    half = dot(pseudo_inverse, dot(tangents[0].matrix, completed.null))
    return completed.null, -half - half.T


def from_spectrum(vectors: Float[Array, "n n"], values: Array) -> Float[Array, "n n"]:
    """V diag(values) Vᵀ."""
    return dot(vectors * values.astype(vectors.dtype)[None, :], vectors.T)


def spectral_derivative(
    vectors: Float[Array, "n n"], differences: Float[Array, "n n"], tangent: Float[Array, "n n"]
) -> Float[Array, "n n"]:
    """The derivative of f(A) along `tangent`, from the divided differences (f(λ) − f(μ))/(λ − μ).

    It is the formula of Daleckii and Krein. Unlike the derivative of the eigenvectors, it is finite
    where eigenvalues repeat.
    """
    rotated = dot(vectors.T, dot(tangent, vectors))
    return dot(vectors, dot(differences * rotated, vectors.T))


@jax.custom_jvp
def square_root(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The symmetric root of a semidefinite matrix."""
    factors = SpectralFactors.of(matrix)
    return from_spectrum(factors.eigenvectors, safe_sqrt(factors.resolved()))


@square_root.defjvp
def _square_root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    factors = SpectralFactors.of(*primals)
    roots = safe_sqrt(factors.resolved())
    differences = reciprocal(roots[:, None] + roots[None, :])
    return square_root(*primals), spectral_derivative(factors.eigenvectors, differences, *tangents)


def require_eigh(rows: int, advice: str, data: object = None) -> None:
    """Refuse an eigendecomposition that the device of `data` cannot be relied on for."""
    if rows > (most := _MOST_ROWS_OF_EIGH.get(platform := platform_in_use(data), math.inf)):
        raise InputError(
            f"This needs the eigenvectors of a matrix of {rows:,} rows, but on a "
            f"{platform.upper()} the limit is {most:,}. {advice}"
        )
