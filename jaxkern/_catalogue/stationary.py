"""Kernels of the offset x − y: a profile of a sum over the columns."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._kernel.fusion import MOST_COLUMNS_FUSED, in_one_pass
from jaxkern._points.coordinates import as_matrix, as_vector, per_column
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.device import cpu_shortcut, is_accelerator_route

_COLUMNS_UNROLLED = 16
_CPU_COLUMNS_PER_PASS, _ACCELERATOR_COLUMNS_PER_PASS = 8, 32
_FEWEST_COLUMNS_EXPANDED = 6
_FEWEST_ROWS_EXPANDED = 32
_LARGEST_EXPANDED_NORMS = 32.0  # The expansion errs by about eps times ‖u‖² + ‖v‖².


class Stationary(Kernel):
    """k(x, y) = profile(Σ_c term(x_c − y_c)). Subtracting first loses no digits far from 0."""

    @abc.abstractmethod
    def column_settings(self, columns: int) -> tuple[Float[Array, " d"], ...]:
        """The numbers that `_term` needs, each with one value for each column."""

    @abc.abstractmethod
    def _term(self, offset: Array, *settings: Array) -> Array: ...

    @abc.abstractmethod
    def _profile(self, total: Array) -> Array: ...

    def __call__(self, x: Point, y: Point) -> Scalar:
        offset = as_vector(x) - as_vector(y)
        return self._profile(jnp.sum(self._term(offset, *self.column_settings(len(offset)))))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        X, Z = as_matrix(X, dtype), as_matrix(Z, dtype)
        totals = self.pair_totals(X, Z)
        return lambda rows, columns: self._profile(totals(X[rows], Z[columns]))

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        rows, columns = as_matrix(X, dtype := working_dtype(X, self)).shape
        self.column_settings(columns)  # It refuses another number of columns.
        return jnp.broadcast_to(self._profile(jnp.zeros((), dtype)), (rows,))

    def pair_totals(self, X: Array, Z: Array) -> Callable[[Array, Array], Array]:
        """The function that sums the terms for all pairs from a block of `X` and one of `Z`."""
        settings = self.column_settings(X.shape[1])
        return lambda x, z: _sum_over_columns(self._term, x.T, z.T, settings)


class Radial(Stationary):
    """A profile of the squared distance r² = ‖(x − y) / lengthscale‖²."""

    lengthscale: Any

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        return (1 / per_column(self.lengthscale, columns, "lengthscale"),)

    def _term(self, offset: Array, *settings: Array) -> Array:
        return (offset * settings[0]) ** 2

    @property
    def _has_bounded_derivative(self) -> bool | Array:
        """Whether a small error in r² is a small error in the profile, even at r = 0."""
        return True

    def pair_totals(self, X: Array, Z: Array) -> Callable[[Array, Array], Array]:
        exact = super().pair_totals(X, Z)
        is_bounded = X.shape[1] >= _FEWEST_COLUMNS_EXPANDED and self._has_bounded_derivative
        if is_bounded is False:
            return exact
        scale = self.column_settings(X.shape[1])[0][None, :]

        def totals(x: Array, z: Array) -> Array:
            if min(len(x), len(z)) < _FEWEST_ROWS_EXPANDED:
                return exact(x, z)
            # ‖u‖² + ‖v‖² − 2 u·v is a fast matrix product, but accurate only near the centre.
            centre = jax.lax.stop_gradient(jnp.mean(z, axis=0, keepdims=True))
            u, v = (x - centre) * scale, (z - centre) * scale
            uu, vv = jnp.sum(u * u, axis=1), jnp.sum(v * v, axis=1)

            def expanded() -> Array:
                """With the norms as two more columns, they need no pass of their own."""
                left = jnp.column_stack([-2 * u, uu, jnp.ones_like(uu)])
                return dot(left, jnp.column_stack([v, jnp.ones_like(vv), vv]).T)

            is_near = (uu.max() + vv.max() <= _LARGEST_EXPANDED_NORMS) & is_bounded
            # Without the checkpoint, a gradient carries a tile for each column out of the branch.
            subtracted = lambda: jax.checkpoint(exact)(x, z)
            # With many columns the product is worth a wait for the host, on any device.
            choose = jax.lax.cond if x.shape[1] > MOST_COLUMNS_FUSED else cpu_shortcut
            squared = choose(is_near, expanded, subtracted)
            return squared - jax.lax.stop_gradient(jnp.minimum(squared, 0))

        return totals


def _sum_over_columns(
    term: Callable[..., Array], x: Float[Array, "d b"], z: Float[Array, "d c"], settings: Any
) -> Float[Array, "b c"]:
    if not is_accelerator_route():
        # Fused into a sum over the tile, each column's offsets would be stored on their own.
        return jax.lax.optimization_barrier(_in_groups(term, _CPU_COLUMNS_PER_PASS, x, z, settings))

    def at_once(x: Array, z: Array, settings: Any) -> Array:
        offsets = x.T[:, None, :] - z.T[None, :, :]
        return jnp.sum(term(offsets, *(values[None, None, :] for values in settings)), axis=2)

    if len(x) <= MOST_COLUMNS_FUSED:
        return at_once(x, z, settings)
    in_groups = functools.partial(_in_groups, term, _ACCELERATOR_COLUMNS_PER_PASS)
    return in_one_pass(at_once, in_groups)(x, z, settings)


def _in_groups(
    term: Callable[..., Array], most: int, x: Array, z: Array, settings: Any
) -> Float[Array, "b c"]:
    """Unrolled, the columns fuse into one pass; a CPU reduces a short axis much more slowly."""

    def unrolled(x: Array, z: Array, settings: Any) -> Array:
        terms = (
            term(x[c][:, None] - z[c][None, :], *(values[c] for values in settings))
            for c in range(len(x))
        )
        return sum(terms, jnp.zeros((x.shape[1], z.shape[1]), x.dtype))

    if len(x) <= _COLUMNS_UNROLLED:
        return unrolled(x, z, settings)
    size = math.ceil(len(x) / math.ceil(len(x) / most))
    spare = len(x) % size
    first = jax.tree.map(lambda a: a[:spare], (x, z, settings))
    groups = jax.tree.map(lambda a: a[spare:].reshape(-1, size, *a.shape[1:]), (x, z, settings))
    add_group = lambda total, group: (total + jax.checkpoint(unrolled)(*group), None)
    return jax.lax.scan(add_group, unrolled(*first), groups)[0]
