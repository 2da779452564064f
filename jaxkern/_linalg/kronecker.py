"""Sums of Kronecker products plus a multiple of the identity (Saatçi 2011, chapter 5).

A *table* holds columns of numbers for the cells of a grid, and has the shape `(*sizes, columns)`.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.derivatives import derivative_of
from jaxkern._linalg.spectral import SpectralFactors
from jaxkern._runtime.arithmetic import dot, log
from jaxkern._runtime.blocks import even_edges

Table: TypeAlias = Float[Array, "*sizes columns"]
Term: TypeAlias = Sequence[Array]  # A matrix for each axis.

_ROWS_PER_PANEL, _MOST_PANELS = 250, 6


def kronecker_product(matrices: Term, table: Table) -> Table:
    """(A ⊗ B ⊗ …) times each column. Each step multiplies the first axis, and moves it last."""
    for matrix in matrices:
        table = dot(table.reshape(len(table), -1).T, matrix.T).reshape(*table.shape[1:], -1)
    return jnp.moveaxis(table, range(-len(matrices), 0), range(len(matrices)))


def rowwise_product(matrices: Term, table: Table) -> Float[Array, "m columns"]:
    """The same for the matrix whose row i is the Kronecker product of the rows i."""
    left = dot(matrices[0], table.reshape(len(table), -1))
    for matrix in matrices[1:]:
        left = jnp.sum(left.reshape(*matrix.shape, -1) * matrix[:, :, None], axis=1)
    return left


def outer(vectors: Sequence[Array]) -> Float[Array, "*sizes"]:
    return functools.reduce(lambda table, v: table[..., None] * v[(None,) * table.ndim], vectors)


def total(parts: Any) -> Array:
    return functools.reduce(operator.add, parts)


class KroneckerSum(NamedTuple):
    """M = Σ A ⊗ B ⊗ … + shift I, and a basis that diagonalises it if it has one term.

    With more terms, the `spectrum` is the diagonal in that basis, and serves as a preconditioner.
    The basis is a constant, since its derivative is infinite where eigenvalues repeat.
    """

    terms: Sequence[Term]
    shift: Float[Array, ""]
    vectors: Term
    diagonals: Sequence[Sequence[Array]]  # Of each matrix, in its basis.
    is_semidefinite: Bool[Array, ""]

    @classmethod
    def of(cls, terms: Sequence[Term], shift: Array) -> Self:
        held = jax.lax.stop_gradient(terms)

        def averaged(axis: int) -> Array:
            """The sum's partial trace over the other axes, but for a factor."""
            size = lambda term: jnp.prod(jnp.stack([jnp.diagonal(a).mean() for a in term]))
            share = lambda term: size(term) / jnp.diagonal(term[axis]).mean()
            return total(jnp.nan_to_num(share(term)) * term[axis] for term in held)

        matrices = held[0] if len(held) == 1 else map(averaged, range(len(held[0])))
        found = list(map(SpectralFactors.of, matrices))
        vectors = [factors.eigenvectors for factors in found]
        diagonals = [[factors.eigenvalues for factors in found]]
        if len(held) > 1:
            diagonal = lambda a, q: jnp.sum(q * dot(a, q), axis=0)
            diagonals = [list(map(diagonal, term, vectors)) for term in held]
        ok = jnp.stack([factors.is_semidefinite() for factors in found]).all()
        return cls(terms, shift, vectors, jax.tree.map(lambda d: jnp.maximum(d, 0), diagonals), ok)

    def spectrum(self, *, is_shifted: bool = True) -> Float[Array, "*sizes 1"]:
        values = total(map(outer, self.diagonals))[..., None]
        return values + jax.lax.stop_gradient(self.shift) if is_shifted else values

    def rotated(self, table: Table) -> Table:
        """In the basis."""
        return kronecker_product([q.T for q in self.vectors], table)

    def unrotated(self, table: Table) -> Table:
        return kronecker_product(self.vectors, table)

    def multiply(self, table: Table) -> Table:
        """Without the shift."""
        return total(kronecker_product(term, table) for term in self.terms)

    def solve(self, table: Table) -> Table:
        """M⁻¹ times each column, for one term."""
        divide = lambda _, b: self.unrotated(self.rotated(b) / self.spectrum())
        shifted = lambda x: self.multiply(x) + self.shift * x
        return jax.lax.custom_linear_solve(shifted, table, divide, symmetric=True)

    def log_det(self) -> Float[Array, ""]:
        """For one term, with two right derivatives."""
        return _log_det(self)


@jax.custom_jvp
def _log_det(matrix: KroneckerSum) -> Array:
    return jnp.sum(log(matrix.spectrum()))


@_log_det.defjvp
def _log_det_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """tr(M⁻¹ dM), from the partial trace of M⁻¹ times the other factors, for each axis."""
    (matrix,), (change,) = primals, tangents
    slope = lambda axis, q: _folded(q, _couplings(matrix, axis).sum(axis=1))
    slopes = [slope(*own) for own in enumerate(matrix.vectors)], jnp.sum(1 / matrix.spectrum())
    bends = derivative_of(_taylor_slopes, matrix)
    parts = map(jax.tree.leaves, (slopes, bends, (change.terms[0], change.shift)))
    return _log_det(matrix), total(jnp.sum((a + b) * d) for a, b, d in zip(*parts, strict=True))


def _folded(vectors: Array, values: Array) -> Float[Array, "size size"]:
    """V diag(values) Vᵀ, with its lower blocks moved onto the upper ones, in about half the work.

    A symmetric matrix has the same inner product with either.
    """
    rows, size = [], len(vectors)
    edges = even_edges(size, min(_MOST_PANELS, size // _ROWS_PER_PANEL + 1)).tolist()
    for start, stop in itertools.pairwise(edges):
        panel = dot(vectors[start:stop] * values[None, :], vectors[start:].T)
        rows.append(jnp.pad(panel.at[:, stop - start :].multiply(2), [(0, 0), (start, 0)]))
    return jnp.vstack(rows)


def _couplings(matrix: KroneckerSum, axis: int) -> Float[Array, "size others"]:
    """The derivative of the logarithm of each eigenvalue of M, in its eigenvalue on one axis."""
    others = [jnp.ones_like(d) if i == axis else d for i, d in enumerate(matrix.diagonals[0])]
    ratios = outer(others) / matrix.spectrum()[..., 0]
    return jnp.moveaxis(ratios, axis, 0).reshape(ratios.shape[axis], -1)


def _taylor_slopes(matrix: KroneckerSum) -> Any:
    """The gradient of tr(M₀⁻¹δM) − tr((M₀⁻¹δM)²)/2, which is right to first order in δM."""

    def polynomial(term: Term, shift: Array) -> Array:
        rotated = [dot(q.T, dot(a, q)) for a, q in zip(term, matrix.vectors, strict=True)]
        diagonal = outer(list(map(jnp.diagonal, rotated))) + shift
        ratios = (diagonal - jax.lax.stop_gradient(diagonal)) / matrix.spectrum()[..., 0]
        value = jnp.sum(ratios - ratios**2 / 2)
        for axis, a in enumerate(rotated):
            change, couplings = a - jax.lax.stop_gradient(a), _couplings(matrix, axis)
            off_diagonal = change - jnp.diag(jnp.diagonal(change))
            value -= jnp.sum(off_diagonal**2 * dot(couplings, couplings.T)) / 2
        return value

    return jax.grad(polynomial, (0, 1))(matrix.terms[0], matrix.shift)
