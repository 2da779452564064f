"""A positive definite stand-in for a kernel that is so only up to a polynomial.

Subtracting a kernel's polynomial interpolant in each argument leaves a positive definite one
(Beatson, Light and Billings 2001, "Fast solution of the radial basis function interpolation
equations"). The two differ only by terms that a trend absorbs, so every solver serves both.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._catalogue.polyharmonic import Polyharmonic
from jaxkern._combinators.inputs import Selected
from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._kernel.fold import Reading
from jaxkern._points.sets import Points, count
from jaxkern._runtime.arithmetic import dot


class Anchored(Blockwise):
    """`kernel`, made to vanish at the nodes, plus independent values there."""

    kernel: Kernel
    nodes: Points  # Those of the cardinal polynomials, and a few more to take the kernel's size at.
    cardinal: Any

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        block, (left, _), (_, right) = (
            self.kernel.gram_entries(X, Z),
            self._sides(X),
            self._sides(Z),
        )
        return lambda rows, columns: block(rows, columns) + dot(left[rows], right[columns].T)

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        left, right = self._sides(X)
        return self.kernel.gram_diagonal(X) + jnp.sum(left * right, axis=1)

    def _sides(self, X: Points) -> tuple[Array, Array]:
        """Two sets of features, whose products are what is added to the kernel."""
        cardinal, every = self.cardinal.values(X), jnp.arange(count(self.nodes))
        own = every[: cardinal.shape[1]]
        among = self.kernel.gram_entries(self.nodes, self.nodes)(every, every)
        size = jax.lax.stop_gradient(jnp.mean(jnp.abs(among)))
        corner = among[: len(own), : len(own)] + size * jnp.eye(len(own), dtype=among.dtype)
        cross = self.kernel.gram_entries(X, self.nodes)(jnp.arange(count(X)), own)
        half = dot(cardinal, corner) / 2 - cross
        return jnp.hstack([cardinal, half]), jnp.hstack([half, cardinal])


class _Degree(Reading[int]):
    def leaf(self, k: Kernel) -> int:
        if isinstance(k, Polyharmonic):
            return k.order // 2
        if max(map(self, k.child_kernels()), default=-1) >= 0:
            raise InputError(
                f"{k} is not a kernel, even beside a trend. A polyharmonic term may only be "
                "scaled, added to other kernels, or given some columns by jk.select."
            )
        return -1

    def sum(self, k: Kernel, terms: list[int]) -> int:
        return max(terms)

    def scaled(self, k: Kernel, inner: int) -> int:
        return inner

    def mapped(self, k: Kernel, inner: int) -> int:
        return inner if isinstance(k, Selected) else self.leaf(k)


def needed_degree(k: Kernel) -> int:
    """The least degree of a trend beside which `k` is positive definite; −1 if it needs none."""
    is_spline = lambda node: isinstance(node, Polyharmonic)
    return _Degree()(k) if any(map(is_spline, jax.tree.leaves(k, is_spline))) else -1
