"""Variances at many points for the price of about one iterative solve.

A variance is k(z, z) − uᵀB⁻¹u, with u the covariances of z with the rows. Solving for u within a
subspace, of directions that all points share and of the rows nearest to z, bounds it from above.
What is left is rᵀB⁻¹r for a small residual r, which random probes estimate (Hutchinson 1989).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._data.system import System
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.conjugate_gradient import Operator
from jaxkern._linalg.preconditioner import Preconditioner
from jaxkern._linalg.sparse_factor import map_small
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._points.sets import Points, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.solvers._posterior import by_query_blocks, weighted_covariances

_MOST_DIRECTIONS = 512
_NEIGHBOURS_OF_POINT, _NEIGHBOURS_OF_ROW = 256, 32
_NUMBERS_PER_BLOCK = 2**23


class Subspace(NamedTuple):
    """Directions G with GᵀB G = I, near the solutions for the covariances with some rows."""

    system: System
    directions: Float[Array, "n M"]
    products: Float[Array, "n M"]  # B G

    @classmethod
    def of(cls, system: System, multiply: Operator, preconditioner: Preconditioner) -> "Subspace":
        rows = preconditioner.order[: min(_MOST_DIRECTIONS, len(preconditioner.root))]
        cross = weighted_covariances(stop_gradient(system), take(system.points, rows))
        white = preconditioner.whiten(cross)
        directions = preconditioner.transposed(jnp.linalg.qr(jax.lax.stop_gradient(white))[0])
        gram = dot(directions.T, products := multiply(directions))
        whiten = CholeskyFactors((gram + gram.T) / 2).triangle.whiten
        return cls(system, whiten(directions.T).T, whiten(products.T).T)

    def inverse_diagonal(self) -> Float[Array, " n"]:
        """A bound from below on that of B."""
        system, every = self.system, jnp.arange(self.system.rows)

        def block(rows: Array) -> Array:
            is_own = rows[:, None] == every[None, :]
            closeness = jnp.where(is_own, jnp.inf, system.weighted_entries()(rows, every))
            near = self._nearest(closeness, _NEIGHBOURS_OF_ROW)
            units = (near == rows[:, None]).astype(system.dtype)
            return map_small(self._solve, near, units, self.directions[rows])[0]

        return map_blocks(block, system.rows, _NUMBERS_PER_BLOCK // system.rows)

    def variances(self, Z: Points, probes: Float[Array, "n 2t"], probed: Array) -> Array:
        """For each point, its variance and the standard error of that.

        The two halves a and b of `probes` are such that a bᵀ averages to B⁻¹. B times them is
        `probed`.
        """
        system, shared = self.system, dot(self.products.T, probes)

        def block(points: Points) -> Array:
            u = weighted_covariances(system, points).T
            near = self._nearest(u, _NEIGHBOURS_OF_POINT)
            given = near, jnp.take_along_axis(u, near, axis=1), dot(u, self.directions)
            explained, along, gains = map_small(self._solve, *given)
            local = map_small(lambda rows, gains: dot(gains, probed[rows]), near, gains)
            first, second = jnp.split(dot(u, probes) - dot(along, shared) - local, 2, axis=1)
            rests, prior = first * second, gram_diagonal(system.kernel, points, system.dtype)
            error = jnp.std(rests, axis=1) / rests.shape[1] ** 0.5
            return jnp.stack([prior - explained - rests.mean(axis=1), error], axis=1)

        return by_query_blocks(block, Z, 2 * system.rows, system.dtype)

    def _nearest(self, covariances: Float[Array, "b n"], most: int) -> Int[Array, "b k"]:
        scales = jax.lax.rsqrt(self.system.prior_variances() + self.system.penalties())
        closeness = jax.lax.stop_gradient(jnp.abs(covariances) * scales[None, :])
        return jax.lax.top_k(closeness.astype(jnp.float32), min(most, self.system.rows))[1]

    def _solve(self, near: Array, u: Array, along: Array) -> tuple[Array, Array, Array]:
        """uᵀx for the best x, and its parts along G and at the rows `near`, from those of u."""
        system, products = self.system, self.products[near]
        matrix = system.weighted_entries()(near, near) + jnp.diag(system.penalties()[near])
        # A row may already be among the directions. Jitter then only makes the bound less tight.
        jitter = 8 * len(near) ** 0.5 * float(jnp.finfo(u.dtype).eps) * jnp.diagonal(matrix)
        schur = CholeskyFactors(matrix - dot(products, products.T) + jnp.diag(jitter))
        gains = schur.solve((left := u - dot(products, along))[:, None])[:, 0]
        explained = jnp.sum(along**2) + jnp.sum(gains * (left + jitter * gains))
        return explained, along - dot(gains, products), gains


def mended(values: Array, is_doubtful: Array, exact: Callable[[Array], Array], size: int) -> Array:
    """`values`, with those that are doubtful replaced by `exact` of `size` places at a time."""
    order = jnp.pad(jnp.argsort(~is_doubtful), (0, size), mode="edge")

    def mend(block: Array, values: Array) -> Array:
        places = jax.lax.dynamic_slice_in_dim(order, block * size, size)
        return values.at[places].set(exact(places))

    return jax.lax.fori_loop(0, (jnp.sum(is_doubtful) + size - 1) // size, mend, values)
