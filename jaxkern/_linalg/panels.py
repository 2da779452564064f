"""The triangle U of A = UᵀU: factorising, substituting and inverting, by panels of rows.

Panels turn most of the work into large matrix products (Golub and Van Loan 2013, section 4.2.9).
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.device import by_platform, sized

# From JAX 0.12 a CPU runs LAPACK on one core, and only XLA's products on all of them. Before that
# LAPACK has threads of its own, which spin against XLA's if the two take turns.
_IS_LAPACK_SERIAL = jax.__version_info__ >= (0, 12)
_OPERATIONS_PER_PANEL = 1e9  # With fewer, a panel takes longer to compile than many calls save.
_ROWS_PER_PANEL, _ROWS_PER_SUBSTITUTION = 400, 200
# Each panel has products of its own shapes, and a GPU's compiler tunes each shape.
_MOST_CPU_PANELS, _MOST_ACCELERATOR_PANELS = 10, 4


def factorize(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """U, whose last pivot is NaN unless the matrix is positive definite."""
    n = len(matrix)
    by_panels = lambda count: _factorize_by_panels(matrix, count)
    return _on_all_cores(n**3 / 3, n // _ROWS_PER_PANEL, by_panels, lambda: _cholesky(matrix))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _factorize_by_panels(matrix: Array, count: int) -> Array:
    upper = jnp.zeros_like(matrix)
    for start, stop in _panels(len(matrix), count):
        above = upper[:start, start:]
        rows = matrix[start:stop, start:] - dot(above[:, : stop - start].T, above)
        pivot = _cholesky(rows[:, : stop - start])
        rows = jnp.hstack([pivot, _substitute(pivot, rows[:, stop - start :], True)])
        upper = jax.lax.dynamic_update_slice(upper, rows, (start, start))
    return upper


@_factorize_by_panels.defjvp
def _factorize_jvp(count: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """In closed form (Murray 2016), since a gradient through the panels would keep them all."""
    upper = _factorize_by_panels(primals[0], count)
    whiten = functools.partial(substitute, upper, is_transposed=True)
    change = whiten(whiten(tangents[0]).T)
    return upper, dot(jnp.triu(change) - jnp.diag(jnp.diagonal(change)) / 2, upper)


def substitute(
    upper: Float[Array, "n n"], b: Float[Array, "n q"], *, is_transposed: bool
) -> Float[Array, "n q"]:
    """U⁻ᵀb or U⁻¹b."""

    def by_panels(count: int) -> Array:
        multiply = lambda x: dot(jnp.triu(upper).T if is_transposed else jnp.triu(upper), x)
        solve = lambda side: lambda _, b: _substitute_by_panels(upper, b, side, count)
        solves = solve(is_transposed), solve(not is_transposed)
        return jax.lax.custom_linear_solve(multiply, b, *solves)

    n, q = b.shape
    count = min(n, 2 * q) // _ROWS_PER_SUBSTITUTION  # With few right sides memory sets the pace.
    return _on_all_cores(n * n * q, count, by_panels, lambda: _substitute(upper, b, is_transposed))


def _substitute_by_panels(upper: Array, b: Array, is_transposed: bool, count: int) -> Array:
    x, panels = b[:0], _panels(len(upper), count)
    for start, stop in panels if is_transposed else reversed(panels):
        side = upper[:start, start:stop].T if is_transposed else upper[start:stop, stop:]
        pivot, rest = upper[start:stop, start:stop], b[start:stop] - dot(side, x)
        rows = _substitute(pivot, rest, is_transposed)
        x = jnp.vstack([x, rows] if is_transposed else [rows, x])
    return x


def invert(upper: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A⁻¹, grown from its last corner by Takahashi's recurrence.

    That takes about 2n³/3 operations, where two substitutions take 2n³.
    """

    def by_panels(count: int) -> Array:
        inverse = jnp.zeros((0, 0), upper.dtype)
        for start, stop in reversed(_panels(len(upper), count)):
            pivot = upper[start:stop, start:stop]
            identity = jnp.eye(len(pivot), dtype=upper.dtype)
            coupling = _substitute(pivot, upper[start:stop, stop:], False)
            side = -dot(coupling, inverse)
            corner = _substitute(pivot, _substitute(pivot, identity, True), False)
            corner -= dot(side, coupling.T)
            # Left alone, the antisymmetric part of the rounding would grow from panel to panel.
            inverse = jnp.block([[(corner + corner.T) / 2, side], [side.T, inverse]])
        return inverse

    count = max(1, round(len(upper) / _ROWS_PER_PANEL))
    return sized(by_panels, cpu=_MOST_CPU_PANELS, accelerator=_MOST_ACCELERATOR_PANELS, most=count)


def _on_all_cores(
    operations: float, count: int, by_panels: Callable[[int], Array], whole: Callable[[], Array]
) -> Array:
    count = min(count, int(operations / _OPERATIONS_PER_PANEL), _MOST_CPU_PANELS)
    if not _IS_LAPACK_SERIAL or count < 3:
        return whole()
    return by_platform(cpu=lambda: by_panels(count), accelerator=whole)


def _panels(rows: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(rows * panel // count for panel in range(count + 1)))


def _cholesky(matrix: Array) -> Array:
    """By rows U lies in memory as LAPACK's lower factor does, which saves copies."""
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T


def _substitute(upper: Array, b: Array, is_transposed: bool) -> Array:
    return jax.lax.linalg.triangular_solve(
        upper.T, b, left_side=True, lower=True, transpose_a=not is_transposed
    )
