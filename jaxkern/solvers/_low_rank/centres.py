"""Orthonormal features from a set of centres (Williams and Seeger 2001)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._kernel import tiles
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import entries, gram_matrix, gram_product
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.device import by_platform
from jaxkern.solvers._low_rank.sums import Basis, Sums, panel_slices
from jaxkern.solvers._problem import System

_CENTRES_PER_LEADING = 32  # One feature in this many is removed from each row by the shortcut.
_SHORTCUT_ERROR = 1e-3  # In the worst direction, against the penalty.
_SHORTCUT_WORK = 1e10  # Below this many operations, n m², there is no time worth saving.


class CentreBasis(Basis):
    """The features φ(x) = U⁻ᵀ k(centres, x), where UᵀU is the Gram matrix of the centres.

    Summing k kᵀ and applying U⁻ᵀ at the end would halve the work, but square the condition number.
    The shortcut removes only the leading features from k first, which takes away nearly all of its
    size, and is taken where the rounding that it leaves is known to be small.
    """

    centres: Points
    triangle: Triangle
    takes_shortcut: Bool[Array, ""] | bool
    leading_inverse: Any = None  # The corner of U⁻ᵀ that the shortcut applies to each row.

    @classmethod
    def of(cls, k: Kernel, centres: Points, rows: int, precision: Array) -> "CentreBasis":
        """`precision` is the sum of weight / penalty over the `rows`, in the working dtype."""
        gram = gram_matrix(k, centres, None, precision.dtype)
        triangle = CholeskyFactors(gram + jnp.diag(_jitter(jax.lax.stop_gradient(gram)))).triangle
        m, leading = len(gram), len(gram) // _CENTRES_PER_LEADING
        if rows < 8 * m or rows * m * m < _SHORTCUT_WORK or not leading:
            return cls(m, centres, triangle, False)
        tail = jax.lax.stop_gradient(triangle.upper[leading:, leading:])
        squares = jnp.mean(dot(tail.T, tail) ** 2, axis=0)
        gains = jnp.sum(Triangle(tail).whiten(jnp.eye(len(tail), dtype=tail.dtype)) ** 2, axis=0)
        error = float(jnp.finfo(gram.dtype).eps) * precision * jnp.sum(squares * gains)
        corner = Triangle(triangle.upper[:leading, :leading]).whiten(
            jnp.eye(leading, dtype=gram.dtype)
        )
        return cls(m, centres, triangle, jax.lax.stop_gradient(error) < _SHORTCUT_ERROR, corner)

    def summed(self, over_rows: Callable[[Basis], Sums]) -> Sums:
        """An accelerator waits for the host at a branch, so it takes one for all the blocks."""
        if isinstance(applies := self.takes_shortcut, bool):
            return over_rows(self)
        side = lambda is_taken: lambda: over_rows(replace(self, takes_shortcut=is_taken))
        once = lambda: jax.lax.cond(applies, side(True), side(False))
        return by_platform(cpu=lambda: over_rows(self), accelerator=once)

    def panels(self, block: System) -> list[Float[Array, "panel b"]]:
        values = entries(block.kernel, self.centres, block.points, block.dtype)
        roots, slices = block.root_weights(), panel_slices(self.size)
        weighted = lambda i, j: values(i, j) * roots[None, j]
        # The block is already bounded, so an accelerator may fill it with its largest tiles.
        cross = tiles.assemble(weighted, self.size, block.rows, fewest_tiles=1)

        def whiten() -> list[Array]:
            white = self.triangle.whiten(cross)
            return [white[panel] for panel in slices]

        def deflate() -> list[Array]:
            leading = self.size // _CENTRES_PER_LEADING
            top = self.triangle.upper[:leading]
            # A call of BLAS here would leave its threads spinning, and slow the products. One step
            # of refinement makes the inverse as accurate as a substitution.
            head = dot(self.leading_inverse, cross[:leading])
            head += dot(self.leading_inverse, cross[:leading] - dot(top[:, :leading].T, head))
            first, *rest = (cross[panel] - dot(top[:, panel].T, head) for panel in slices)
            return [jnp.concatenate([head, first[leading:]]), *rest]

        if isinstance(self.takes_shortcut, bool):
            return deflate() if self.takes_shortcut else whiten()
        return jax.lax.cond(self.takes_shortcut, deflate, whiten)

    def project(self, system: System, v: Float[Array, "n q"]) -> Float[Array, "m q"]:
        return self.triangle.whiten(gram_product(system.kernel, self.centres, system.points, v))

    def expand(self, system: System, z: Float[Array, "m q"]) -> Float[Array, "n q"]:
        return gram_product(system.kernel, system.points, self.centres, self.triangle.unwhiten(z))

    def finish(self, sums: Float[Array, "m q"]) -> Float[Array, "m q"]:
        if self.takes_shortcut is False:
            return sums
        leading = self.size // _CENTRES_PER_LEADING
        tail = Triangle(self.triangle.upper[leading:, leading:]).whiten(sums[leading:])
        return sums.at[leading:].set(jnp.where(self.takes_shortcut, tail, sums[leading:]))


def usual_jitter(centres: int) -> float:
    """The jitter, in eps of the diagonal, unless the Gram matrix fails with a quarter of it."""
    return 2 * math.sqrt(centres) + 8


def _jitter(gram: Float[Array, "m m"]) -> Float[Array, " m"]:
    """What to add to the diagonal so that close or repeated centres factor: a few eps of it.

    It acts as noise on the values at the centres, so the likelihood bound stays a bound, and the
    variance counts what is lost.
    """
    eps, diagonal = float(jnp.finfo(gram.dtype).eps), jnp.diagonal(gram)
    unit = eps * jnp.where(diagonal == 0, 1, diagonal)

    def fails(multiple: Array) -> Array:
        is_definite = CholeskyFactors(gram + jnp.diag(multiple * unit)).is_definite()
        return ~is_definite & (multiple < 64 * len(gram))

    start = jnp.asarray(usual_jitter(len(gram)) / 4, gram.dtype)
    return 4 * jax.lax.while_loop(fails, lambda multiple: 4 * multiple, start) * unit
