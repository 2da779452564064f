"""Orthonormal features from a set of centres, and their weighted sums over rows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._runtime.arithmetic import dot

_HEAD_SHARE = 32
_SHORTCUT_ERROR = 1e-3  # In the worst direction, against the penalty.
_SHORTCUT_WORK = 1e10  # Below this many operations, n m², there is no time worth saving.
_ROWS_PER_PANEL, _MOST_PANELS = 200, 6


class CentreBasis(NamedTuple):
    """The features φ(x) = U⁻ᵀ k(centres, x), where UᵀU is the Gram matrix of the centres.

    Summing k kᵀ and applying U⁻ᵀ at the end would halve the work, but square the condition number.
    The shortcut removes only the leading features from k first, which takes away nearly all of its
    size, and is taken where the rounding that it leaves is known to be small.
    """

    triangle: Triangle
    takes_shortcut: Bool[Array, ""] | None

    @classmethod
    def of(cls, gram: Float[Array, "m m"], rows: int, precision: Float[Array, ""]) -> "CentreBasis":
        """`precision` is the sum of weight / penalty over the `rows`."""
        triangle = CholeskyFactors(
            gram + jnp.diag(_least_slack(jax.lax.stop_gradient(gram)))
        ).triangle
        m = len(gram)
        if rows < 8 * m or rows * m * m < _SHORTCUT_WORK or m < _HEAD_SHARE:
            return cls(triangle, None)
        tail = jax.lax.stop_gradient(triangle.upper[m // _HEAD_SHARE :, m // _HEAD_SHARE :])
        squares = jnp.mean(dot(tail.T, tail) ** 2, axis=0)
        gains = jnp.sum(Triangle(tail).whiten(jnp.eye(len(tail), dtype=tail.dtype)) ** 2, axis=0)
        error = float(jnp.finfo(gram.dtype).eps) * precision * jnp.sum(squares * gains)
        return cls(triangle, jax.lax.stop_gradient(error) < _SHORTCUT_ERROR)

    def early(self, cross: Float[Array, "m b"]) -> list[Float[Array, "panel b"]]:
        """The part of U⁻ᵀ that is applied to each block of rows, cut into panels."""
        panels = _panels(len(cross))

        def whiten() -> list[Array]:
            white = self.triangle.whiten(cross)
            return [white[panel] for panel in panels]

        def deflate() -> list[Array]:
            h = len(cross) // _HEAD_SHARE
            top = self.triangle.upper[:h]
            head = Triangle(top[:, :h]).whiten(cross[:h])
            first, *rest = (cross[panel] - dot(top[:, panel].T, head) for panel in panels)
            return [jnp.concatenate([head, first[h:]]), *rest]

        return (
            whiten()
            if self.takes_shortcut is None
            else jax.lax.cond(self.takes_shortcut, deflate, whiten)
        )

    def late(self, sums: Float[Array, "m q"]) -> Float[Array, "m q"]:
        """The rest of U⁻ᵀ, applied to sums over all rows."""
        if self.takes_shortcut is None:
            return sums
        h = len(sums) // _HEAD_SHARE
        tail = Triangle(self.triangle.upper[h:, h:]).whiten(sums[h:])
        return sums.at[h:].set(jnp.where(self.takes_shortcut, tail, sums[h:]))


def _least_slack(gram: Float[Array, "m m"]) -> Float[Array, " m"]:
    """What to add to the diagonal so that close or repeated centres factor: a few eps of it.

    It acts as noise on the values at the centres, so the likelihood bound stays a bound, and the
    variance counts what is lost.
    """
    eps, diagonal = float(jnp.finfo(gram.dtype).eps), jnp.diagonal(gram)
    unit = eps * jnp.where(diagonal == 0, 1, diagonal)

    def fails(multiple: Array) -> Array:
        is_definite = CholeskyFactors(gram + jnp.diag(multiple * unit)).is_definite()
        return ~is_definite & (multiple < 64 * len(gram))

    start = jnp.asarray(math.sqrt(len(gram)) / 2 + 2, gram.dtype)
    return 4 * jax.lax.while_loop(fails, lambda multiple: 4 * multiple, start) * unit


def lower_product(panels: list[Float[Array, "panel b"]]) -> list[list[Array]]:
    """The blocks of Φ Φᵀ on and below the diagonal: little more than half the work."""
    return [[dot(panel, other.T) for other in panels[: i + 1]] for i, panel in enumerate(panels)]


def from_lower(blocks: list[list[Array]]) -> Float[Array, "m m"]:
    places = range(len(blocks))
    return jnp.block([[blocks[i][j] if j <= i else blocks[j][i].T for j in places] for i in places])


def _panels(m: int) -> list[slice]:
    """Whole numbers of vector registers, which matrix products are fastest on."""
    size = 16 * math.ceil(m / max(1, min(_MOST_PANELS, m // _ROWS_PER_PANEL)) / 16)
    return [slice(start, start + size) for start in range(0, m, size)]
