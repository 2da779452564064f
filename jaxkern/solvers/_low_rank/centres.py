"""Orthonormal features from a set of centres (Williams and Seeger 2001)."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._data.system import System
from jaxkern._kernel import tiles
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import entries, gram_matrix, gram_product
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern.solvers._low_rank.sums import Basis, Sums, block_of, panel_slices, sum_each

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
        gains = jnp.sum(Triangle(tail).whitening() ** 2, axis=0)
        error = float(jnp.finfo(gram.dtype).eps) * precision * jnp.sum(squares * gains)
        corner = Triangle(triangle.upper[:leading, :leading]).whitening()
        return cls(m, centres, triangle, jax.lax.stop_gradient(error) < _SHORTCUT_ERROR, corner)

    def summed(self, system: System, blocks: Blocks) -> Sums:
        """An accelerator waits for the host at a branch, so one branch serves all the blocks."""

        def rows(index: Array) -> tuple[Array, Array]:
            block = block_of(system, blocks, index)
            return self._cross(block), block.right_side()

        def whitened() -> Sums:
            converted = eqx.filter_closure_convert(rows, jnp.zeros((), int))
            return _whitened_sums((converted, self.triangle), number=blocks.number)

        shortcut = lambda: Basis.summed(replace(self, takes_shortcut=True), system, blocks)
        return self._either(shortcut, whitened)

    def panels(self, block: System) -> list[Float[Array, "panel b"]]:
        cross, slices = self._cross(block), panel_slices(self.size)

        def deflate() -> list[Array]:
            leading = self.size // _CENTRES_PER_LEADING
            top = self.triangle.upper[:leading]
            # A call of BLAS here would leave its threads spinning, and slow the products. One step
            # of refinement makes the inverse as accurate as a substitution.
            head = dot(self.leading_inverse, cross[:leading])
            head += dot(self.leading_inverse, cross[:leading] - dot(top[:, :leading].T, head))
            first, *rest = (cross[panel] - dot(top[:, panel].T, head) for panel in slices)
            return [jnp.concatenate([head, first[leading:]]), *rest]

        return self._either(deflate, lambda: _whitened_panels(self.triangle, cross))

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

    def _cross(self, block: System) -> Float[Array, "m b"]:
        values = entries(block.kernel, self.centres, block.points, block.dtype)
        roots = block.root_weights()
        weighted = lambda i, j: values(i, j) * roots[None, j]
        # The block is already bounded, so an accelerator may fill it with its largest tiles.
        return tiles.assemble(weighted, self.size, block.rows, fewest_tiles=1)

    def _either(self, shortcut: Callable[[], Any], general: Callable[[], Any]) -> Any:
        if isinstance(self.takes_shortcut, bool):
            return shortcut() if self.takes_shortcut else general()
        return jax.lax.cond(self.takes_shortcut, shortcut, general)


def _whitened_panels(triangle: Triangle, cross: Array) -> list[Array]:
    white = triangle.whiten(cross)
    return [white[panel] for panel in panel_slices(len(white))]


@eqx.filter_custom_jvp
def _whitened_sums(given: tuple[Any, Triangle], *, number: int) -> Sums:
    """The sums of φ = U⁻ᵀk, from the function that gives k and the targets of each block."""
    rows, triangle = given

    def of_block(index: Any) -> tuple[list[Array], Array]:
        cross, targets = rows(jnp.asarray(index, int))
        return _whitened_panels(triangle, cross), targets

    return Sums.of(of_block, number)


@_whitened_sums.def_jvp
def _whitened_sums_jvp(primals: Any, tangents: Any, *, number: int) -> tuple[Sums, Sums]:
    """Σ dφ φᵀ is U⁻ᵀ(Σ dk φᵀ − dUᵀ Σ φ φᵀ), so no block's substitution is differentiated.

    Summing dk kᵀ would save the substitution too, but would square the condition number.
    """
    ((rows, triangle),), ((row_changes, triangle_change),) = primals, tangents
    sums, m = _whitened_sums(*primals, number=number), len(triangle.upper)

    def of_block(index: Any) -> tuple[Array, Array]:
        at_block = lambda rows: rows(jnp.asarray(index, int))
        values, changes = eqx.filter_jvp(at_block, (rows,), (row_changes,))
        dk, dy = (
            jnp.zeros_like(a) if d is None else d for a, d in zip(values, changes, strict=True)
        )
        white = triangle.whiten(values[0])
        return jnp.hstack([dot(dk, white.T), dot(dk, values[1])]), dot(white, dy)

    by_kernel, by_targets = sum_each(of_block, number)
    if triangle_change.upper is not None:
        by_kernel -= dot(triangle_change.upper.T, jnp.hstack(sums))
    half, targets = jnp.split(triangle.whiten(by_kernel), [m], axis=1)
    return sums, Sums(half + half.T, targets + by_targets)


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
