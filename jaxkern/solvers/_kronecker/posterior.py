"""Answers on another grid, or at plain tuples, from Gram matrices with the axes alone."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._linalg.derivatives import derivative_of
from jaxkern._linalg.kronecker import Term, kronecker_product, outer, rowwise_product, total
from jaxkern._linalg.spectral import require_eigh, square_root
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._parameters.stored import replace
from jaxkern._points.grid import Grid
from jaxkern._points.sets import Points, count
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, sum_blocks
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.solvers._kronecker.factor import KroneckerFactor
from jaxkern.solvers._kronecker.gaps import in_table_blocks, tables_at_once
from jaxkern.solvers._kronecker.terms import axis_grams
from jaxkern.solvers._posterior import ExactPosterior, Factorize, by_query_blocks, resolved

_VECTORS = 12  # How many of length n an iterative solve holds for each right side.


class KroneckerPosterior(ExactPosterior):
    """The exact posterior. Measurements, which do not factor, take the plain routes."""

    @property
    def numbers_per_query(self) -> int:
        return _VECTORS * len(self.coefficients)

    def prepared(self, factorize: Factorize, system: System) -> Self:
        factor: Any = factorize(system)
        return replace(self, factor=factor.with_block() if _is_direct(factor) else factor)

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        if not isinstance(Z, Grid | tuple):
            return super().mean(system, Z)
        table = system.points.scattered(self.coefficients)
        at = lambda Z: total(_times(term, table, Z) for term in _crosses(system, Z))
        return _over_queries(at, Z, table)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        if not (_is_direct(self.factor) and isinstance(Z, Grid | tuple)):
            return super().variance(system, Z)
        factor, points = stop_gradient((self.factor_of(system), Z))
        prior = gram_diagonal(factor.system.kernel, points, system.dtype)
        left = resolved(prior - _explained(factor, points), prior, factor.system)
        left = poisoned(left, factor.matrix.is_semidefinite)  # type: ignore[attr-defined]
        return left + derivative_of(ExactPosterior.variance, self, system, Z)

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        """Matheron's rule, for a draw from the prior on the grid that joins the axes of both."""
        if not isinstance(Z, Grid):
            return super().centred_samples(system, Z, draws, key)
        k, X, dtype = system.kernel, system.points, system.dtype
        shape = [own + new for own, new in zip(X.shape, Z.shape, strict=True)]
        numbers = draws * (3 * math.prod(shape) + self.numbers_per_query) + 6 * max(shape) ** 2
        require_memory(numbers * dtype.itemsize, f"Drawing on {Z}", "Ask for fewer at once.")
        require_eigh(max(shape), "Draw on shorter axes.")
        grams = axis_grams(k, X, None, dtype), _crosses(system, Z), axis_grams(k, Z, None, dtype)
        noise_key, *keys = jax.random.split(key, len(grams[0]) + 1)
        joint_root = lambda own, cross, new: square_root(jnp.block([[own, cross.T], [cross, new]]))
        normal = lambda key, *shape: jax.random.normal(key, (*shape, draws), dtype)
        prior = total(
            kronecker_product(list(map(joint_root, *term)), normal(key, *shape))
            for key, *term in zip(keys, *grams, strict=True)
        )
        old, roots = prior[tuple(map(slice, X.shape))], system.root_weights()[:, None]
        noise = safe_sqrt(system.penalties(0.0))[:, None] * normal(noise_key, system.rows)
        fitted = roots * self.factor_of(system).solve(roots * X.gathered(old) + noise)
        new = prior[tuple(slice(size, None) for size in X.shape)].reshape(-1, draws)
        return new - replace(self, coefficients=fitted).mean(system, Z)


def _is_direct(factor: Any) -> bool:
    return isinstance(factor, KroneckerFactor) and not factor.probes


def _crosses(system: System, Z: Points) -> list[Term]:
    parts = Z.axes if isinstance(Z, Grid) else Z
    return axis_grams(system.kernel, system.points, parts, system.dtype)


def _times(matrices: Term, table: Array, Z: Points) -> Float[Array, "m t"]:
    product = kronecker_product if isinstance(Z, Grid) else rowwise_product
    return product(matrices, table).reshape(-1, table.shape[-1])


def _over_queries(fn: Any, Z: Points, table: Array) -> Array:
    numbers = table.size // len(table) + sum(table.shape)
    return fn(Z) if isinstance(Z, Grid) else by_query_blocks(fn, Z, numbers, table.dtype)


def _explained(factor: Any, Z: Points) -> Float[Array, " m"]:
    """kᵀM⁻¹k, less what the gaps would have explained: the squares of S^−½ M⁻¹k on them."""
    matrix, gaps, block = factor.matrix, factor.gaps, factor.block
    inverse, g = 1 / matrix.spectrum(), len(gaps.cells)

    def at(Z: Points) -> Array:
        rotated = list(map(dot, _crosses(factor.system, Z)[0], matrix.vectors))
        whole = _times([own**2 for own in rotated], inverse, Z)[:, 0]

        def of_queries(rows: Array) -> Array:
            places = jnp.unravel_index(rows, Z.shape) if isinstance(Z, Grid) else [rows] * len(Z)
            table = jax.vmap(outer, out_axes=-1)(list(map(lambda a, i: a[i], rotated, places)))
            solved = gaps.gathered(matrix.unrotated(table * inverse))
            return jnp.sum(block.triangle.whiten(solved) ** 2, axis=0)

        def of_gaps(number: Array) -> Array:
            own = number * blocks.size + jnp.arange(blocks.size)
            units = (jnp.arange(g)[:, None] == own[None, :]).astype(inverse.dtype)
            table = matrix.rotated(gaps.scattered(block.triangle.unwhiten(units)))
            return jnp.sum(_times(rotated, table * inverse, Z) ** 2, axis=1)

        if not g:
            return whole
        if count(Z) <= 2 * g or not isinstance(Z, Grid):
            return whole - in_table_blocks(of_queries, count(Z), matrix)
        blocks = Blocks.of(g, tables_at_once(matrix) * inverse.size // max(inverse.size, len(Z)))
        return whole - sum_blocks(of_gaps, blocks.number)

    return _over_queries(at, Z, inverse)
