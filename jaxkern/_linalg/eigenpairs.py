"""Inverse roots and leading eigenpairs, with derivatives that are finite at tied eigenvalues.

`cancelled` is as for `SpectralFactors.noise_floor`.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.spectral import SpectralFactors, from_spectrum, spectral_derivative
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import poisoned, reciprocal, safe_sqrt


def _spectrum(matrix: Array, cancelled: Any) -> tuple[Array, Array, Array]:
    """Falling eigenvalues with rounding set to 0, their vectors, and the size of that rounding.

    The eigenvalues are NaN if the matrix is not semidefinite.
    """
    factors = SpectralFactors.of(matrix)
    values = poisoned(factors.resolved(cancelled), factors.is_semidefinite(cancelled))
    return values[::-1], factors.eigenvectors[:, ::-1], factors.noise_floor(cancelled)


@jax.custom_jvp
def inverse_root(matrix: Float[Array, "n n"], cancelled: Any) -> Float[Array, "n n"]:
    """The symmetric root of the pseudo-inverse of a semidefinite matrix."""
    values, vectors, _ = _spectrum(matrix, cancelled)
    return from_spectrum(vectors, reciprocal(safe_sqrt(values)))


@inverse_root.defjvp
def _inverse_root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, vectors, _ = _spectrum(*primals)
    left, right = safe_sqrt(values)[:, None], safe_sqrt(values)[None, :]
    # Divided differences of 1/√λ, which is taken as 0 on the null space.
    across = jnp.where(left * right == 0, (left + right) ** 2, -left * right)
    differences = reciprocal(across) * reciprocal(left + right)
    return inverse_root(*primals), spectral_derivative(vectors, differences, tangents[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def leading_pairs(
    matrix: Float[Array, "n n"], cancelled: Any, count: int
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    """The largest eigenvalues, and their vectors divided by the roots of the eigenvalues."""
    spectrum = _Leading.of(matrix, cancelled, count)
    values, leading = spectrum.values[:count], dot(spectrum.vectors, spectrum.basis)
    return values, leading * reciprocal(safe_sqrt(values))[None, :]


@leading_pairs.defjvp
def _leading_pairs_jvp(count: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """First-order perturbation theory: dvⱼ = Σᵢ vᵢ (vᵢᵀ dA vⱼ)/(λⱼ − λᵢ), over i not tied to j."""
    values, vectors, is_tied, overlaps, basis, triangle = _Leading.of(primals[0], primals[1], count)
    rotated = lambda columns: dot(vectors.T, dot(tangents[0], dot(vectors, columns)))
    perturbed, inverse = rotated(basis), reciprocal(values[:count])[None, :]
    inverse_gaps = reciprocal(jnp.where(is_tied, 0, values[None, :count] - values[:, None]))

    # Within an eigenspace the basis is the Q of the projected directions, so differentiate that QR.
    within = jnp.where(is_tied, rotated(inverse_gaps * overlaps), 0)
    within = jax.lax.linalg.triangular_solve(triangle, within)
    inner = dot(basis.T, within)
    rotation = (
        inverse_gaps * perturbed + within - dot(basis, jnp.triu(inner) + jnp.tril(inner, -1).T)
    )

    # Tied eigenvalues have no derivatives of their own: their matrix changes as a whole.
    among = jnp.where(is_tied[:count], dot(basis.T, perturbed), 0)
    change = dot(vectors, rotation - 0.5 * dot(basis, among * inverse)) * safe_sqrt(inverse)
    return leading_pairs(*primals, count), (jnp.diagonal(among), change)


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
    def of(cls, matrix: Array, cancelled: Any, count: int) -> "_Leading":
        values, vectors, floor = _spectrum(matrix, cancelled)
        # Across a smaller gap, rounding would turn the eigenvectors by more than eps^¼.
        tolerance = 2 * floor + float(jnp.finfo(matrix.dtype).eps) ** 0.75 * values[None, :count]
        is_tied = jnp.abs(values[None, :count] - values[:, None]) <= tolerance
        directions = np.random.default_rng(0).normal(size=(count, len(matrix))).T
        overlaps = dot(vectors.T, jnp.asarray(directions, matrix.dtype))
        basis, triangle = jnp.linalg.qr(jnp.where(is_tied, overlaps, 0))
        signs = jnp.sign(jnp.diagonal(triangle))[None, :]
        return cls(values, vectors, is_tied, overlaps, basis * signs, triangle * signs.T)
