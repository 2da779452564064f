"""Inverse roots and leading eigenpairs, with slopes that repeated eigenvalues do not hurt."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.spectral import SpectralFactors
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import poisoned, reciprocal, safe_sqrt


def _spectrum(matrix: Array) -> tuple[Array, Array, Array]:
    """Falling eigenvalues with rounding set to 0, their vectors, and the size of that rounding.

    The eigenvalues are NaN if the matrix is not semidefinite.
    """
    factors = SpectralFactors.of(matrix)
    values = jnp.where(factors.eigenvalues <= factors.noise_floor(), 0, factors.eigenvalues)
    values = poisoned(values, factors.is_semidefinite())
    return values[::-1], factors.eigenvectors[:, ::-1], factors.noise_floor()


@jax.custom_jvp
def inverse_root(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The symmetric root of the pseudo-inverse of a semidefinite matrix."""
    values, vectors, _ = _spectrum(matrix)
    return dot(vectors * reciprocal(safe_sqrt(values))[None, :], vectors.T)


@inverse_root.defjvp
def _inverse_root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, vectors, _ = _spectrum(*primals)
    left, right = safe_sqrt(values)[:, None], safe_sqrt(values)[None, :]
    # Divided differences of 1/√λ, which is taken as 0 on the null space.
    across = jnp.where(left * right == 0, (left + right) ** 2, -left * right)
    rotated = dot(vectors.T, dot(tangents[0], vectors))
    change = rotated * reciprocal(across) * reciprocal(left + right)
    return inverse_root(*primals), dot(vectors, dot(change, vectors.T))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def leading_pairs(
    matrix: Float[Array, "n n"], count: int
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    """The largest eigenvalues, and their vectors divided by the roots of the eigenvalues."""
    spectrum = _Leading.of(matrix, count)
    values, leading = spectrum.values[:count], dot(spectrum.vectors, spectrum.basis)
    return values, leading * reciprocal(safe_sqrt(values))[None, :]


@leading_pairs.defjvp
def _leading_pairs_jvp(count: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    values, vectors, is_tied, overlaps, basis, triangle = _Leading.of(primals[0], count)
    rotated = lambda columns: dot(vectors.T, dot(tangents[0], dot(vectors, columns)))
    moved, inverse = rotated(basis), reciprocal(values[:count])[None, :]
    gain = reciprocal(jnp.where(is_tied, 0, values[None, :count] - values[:, None]))

    # Within an eigenspace, the basis follows the projections of the fixed directions.
    slip = jnp.where(is_tied, rotated(gain * overlaps), 0)
    slip = jax.lax.linalg.triangular_solve(triangle, slip)
    inner = dot(basis.T, slip)
    turn = gain * moved + slip - dot(basis, jnp.triu(inner) + jnp.tril(inner, -1).T)

    # Tied eigenvalues have no slopes of their own: their matrix changes as a whole.
    among = jnp.where(is_tied[:count], dot(basis.T, moved), 0)
    change = dot(vectors, turn - 0.5 * dot(basis, among * inverse)) * safe_sqrt(inverse)
    return leading_pairs(primals[0], count), (jnp.diagonal(among), change)


class _Leading(NamedTuple):
    """A spectrum, and in its coordinates a basis of the leading eigenvectors.

    Rounding decides the signs that `eigh` gives, and its basis for a repeated eigenvalue. Fixed
    directions projected on each eigenspace give the same vectors in every compiled program.
    """

    values: Float[Array, " n"]
    vectors: Float[Array, "n n"]
    is_tied: Bool[Array, "n count"]
    overlaps: Float[Array, "n count"]  # The fixed directions.
    basis: Float[Array, "n count"]  # This and the next are the QR factors of their projections.
    triangle: Float[Array, "count count"]

    @classmethod
    def of(cls, matrix: Array, count: int) -> "_Leading":
        values, vectors, floor = _spectrum(matrix)
        slack = 2 * floor + float(jnp.finfo(matrix.dtype).eps) ** 0.75 * values[None, :count]
        is_tied = jnp.abs(values[None, :count] - values[:, None]) <= slack
        directions = np.random.default_rng(0).normal(size=(count, len(matrix))).T
        overlaps = dot(vectors.T, jnp.asarray(directions, matrix.dtype))
        basis, triangle = jnp.linalg.qr(jnp.where(is_tied, overlaps, 0))
        signs = jnp.sign(jnp.diagonal(triangle))[None, :]
        return cls(values, vectors, is_tied, overlaps, basis * signs, triangle * signs.T)
