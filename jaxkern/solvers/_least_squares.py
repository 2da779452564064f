"""Ridge in the space of explicit features, by passes over blocks of rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._linalg.factorization import relative_residual
from jaxkern._measurements.evaluation import measure
from jaxkern._points.sets import take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, map_blocks
from jaxkern._runtime.guarded import reciprocal, safe_sqrt
from jaxkern.features._explicit import Expansion
from jaxkern.solvers._problem import System

_NUMBERS_PER_BLOCK = 2**21
_MOST_ROWS_PER_BLOCK = 2**14


def rows_per_block(features: int) -> int:
    return max(4 * features, min(_MOST_ROWS_PER_BLOCK, _NUMBERS_PER_BLOCK // features))


class LeastSquares:
    """A w = ΦᵀD r, with A = ΦᵀDΦ + ridge I and D = ridge × weights / penalties.

    Forming A would square the condition number of Φ. So the sums run over ΦT, where the triangle T
    makes TᵀAT nearly the identity. Every result holds for any T, which needs no derivative.
    """

    def __init__(self, system: System):
        self.system, self.dtype = system, system.dtype
        self.phi = Expansion(self.dtype).features(system.kernel)
        self.size = jax.eval_shape(self._features, jnp.arange(1)).shape[1]
        self.blocks = Blocks.of(system.rows, rows_per_block(self.size))
        self.ridge, self.precisions, is_posed = _precisions(system)
        self.basis, is_regular = self._basis()

        matrix, right = self._sum(self._normal_equations)
        matrix = matrix + self.ridge * dot(self.basis.T, self.basis)
        self.factors = CholeskyFactors(matrix)
        solution = self.factors.solve(right)
        self.weights = dot(self.basis, solution)
        self.residual = relative_residual(dot(matrix, solution), right)
        self.ok = is_posed & is_regular & self.factors.is_definite() & jnp.isfinite(self.residual)

    def errors(self) -> Float[Array, "n q"]:
        return self.system.residuals - self._by_row(lambda block: dot(block, self.weights))

    def leverages(self) -> Float[Array, " n"]:
        root = self._inverse_root()
        return self.precisions * self._by_row(lambda block: jnp.sum(dot(block, root) ** 2, axis=1))

    def spread(self) -> Float[Array, "p p"]:
        return safe_sqrt(self.ridge) * self._inverse_root()

    def log_determinant(self) -> Float[Array, ""]:
        """log det (A / ridge)."""
        scales = jnp.abs(jnp.diagonal(self.basis)) * jnp.sqrt(self.ridge)
        return self.factors.log_determinant() - 2 * jnp.sum(jnp.log(scales))

    def refined(self) -> tuple[Float[Array, "p q"], Float[Array, "n q"]]:
        """The weights w and the coefficients a, with Φᵀa = w to rounding.

        In a = D (r − Φw) / ridge, a small ridge magnifies the rounding of the errors. One step of
        refinement removes the part of it that the function would show.
        """

        def first_guess(block: Array, rows: Array, precisions: Array) -> tuple[Array, Array]:
            errors = self.system.residuals[rows] - dot(block, self.weights)
            coefficients = (precisions * reciprocal(self.ridge))[:, None] * errors
            return dot(block.T, coefficients), coefficients

        implied, coefficients = self._scan(first_guess)
        step = dot(self.basis, self.factors.solve(dot(self.basis.T, implied - self.weights)))
        change = self.precisions[:, None] * self._by_row(lambda block: dot(block, step))
        return self.weights + self.ridge * step, self.blocks.join(coefficients) - change

    def _inverse_root(self) -> Float[Array, "p p"]:
        return self.factors.triangle.whiten(self.basis.T).T

    def _normal_equations(self, block: Array, rows: Array, precisions: Array) -> PyTree:
        turned = dot(block, self.basis)
        weighted = (precisions[:, None] * turned).T
        return dot(weighted, turned), dot(weighted, self.system.residuals[rows])

    def _basis(self) -> tuple[Float[Array, "p p"], Bool[Array, ""]]:
        """T, from the QR factors of a random sum of the blocks, and whether A is regular."""

        def mixed(block: Array, rows: Array, precisions: Array) -> Array:
            roots = safe_sqrt(precisions)
            if self.blocks.number > 1:
                key = jax.random.fold_in(jax.random.key(0), rows[0])
                roots = roots * jax.random.normal(key, roots.shape, self.dtype)
            return jax.lax.stop_gradient(roots[:, None] * block)

        identity = jnp.eye(self.size, dtype=self.dtype)
        sketch = jnp.vstack([self._sum(mixed), safe_sqrt(self.ridge) * identity])
        upper = jnp.linalg.qr(jax.lax.stop_gradient(sketch), mode="r")
        shares = jnp.abs(jnp.diagonal(upper)) / jnp.max(jnp.abs(upper), axis=0)
        # Without a ridge, the pivot of a dependent feature is rounding, summed over the rows.
        rounding = jnp.where(self.ridge > 0, 8, 8 * len(sketch) ** 0.5).astype(self.dtype)
        is_regular = jnp.all(shares > rounding * float(jnp.finfo(self.dtype).eps))
        return Triangle(upper).unwhiten(identity), is_regular

    def _features(self, rows: Array) -> Float[Array, "b p"]:
        return measure(self.phi, take(self.system.points, rows), self.dtype)

    def _by_row(self, fn: Callable[[Array], Array]) -> Array:
        return map_blocks(lambda rows: fn(self._features(rows)), self.system.rows, self.blocks.size)

    def _sum(self, fn: Callable[[Array, Array, Array], PyTree]) -> PyTree:
        return self._scan(lambda *block: (fn(*block), None))[0]

    def _scan(self, fn: Callable[[Array, Array, Array], tuple[PyTree, PyTree]]) -> PyTree:
        """`fn(features, rows, precisions)` on each block: one result summed, and one stacked."""

        def on_block(block: Array | int) -> tuple[PyTree, PyTree]:
            rows = self.blocks.rows(block)
            precisions = jnp.where(self.blocks.present(block), self.precisions[rows], 0)
            return fn(self._features(rows), rows, precisions)

        if self.blocks.number == 1:
            total, kept = on_block(0)
            return total, jax.tree.map(lambda values: values[None], kept)

        def add(total: PyTree, block: Array) -> tuple[PyTree, PyTree]:
            term, kept = jax.checkpoint(on_block)(block)
            return jax.tree.map(jnp.add, total, term), kept

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(on_block, 0)[0])
        return jax.lax.scan(add, zero, jnp.arange(self.blocks.number))


def _precisions(system: System) -> tuple[Float[Array, ""], Float[Array, " n"], Bool[Array, ""]]:
    """The ridge, the diagonal of D, and whether they exist."""
    weights = system.roots() ** 2
    if not system.penalty.ndim:
        return system.penalty, weights, jnp.asarray(True)
    ridge, shifts = jax.lax.stop_gradient(jnp.max(system.shifts(0.0))), system.shifts()
    ratios = jnp.where(ridge > 0, ridge * reciprocal(shifts), 1)
    return ridge, weights * ratios, (ridge == 0) | jnp.all(shifts > 0)
