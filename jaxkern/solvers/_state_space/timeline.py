"""The rows of a problem in the order of time, and new points among them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._data.system import System
from jaxkern._linalg.lanes import (
    identity_like,
    inverse,
    product,
    product_by_transpose,
    transposed_product,
)
from jaxkern._linalg.markov import Process, TimedRows
from jaxkern._linalg.semiseparable import Explained
from jaxkern._linalg.semiseparable_product import multiply, running_sums
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import cpu_shortcut
from jaxkern.solvers._state_space.processes import OnLine

_QUERIES_PER_BLOCK = 2**14


class Timeline(eqx.Module):
    """A process, and the sorted times of the rows.

    One more row follows the last, at the same time. It is absent, and gives later points a state.
    """

    process: Process
    order: Int[Array, " n"]
    times: Float[Array, " n+1"]

    @classmethod
    def of(cls, system: System) -> "Timeline":
        process, times = OnLine.of(system.kernel, system.points, system.dtype)
        keys, rows = jax.lax.stop_gradient(times), jnp.arange(len(times), dtype=jnp.int32)
        order = cpu_shortcut(
            jnp.all(keys[1:] >= keys[:-1]),
            lambda: rows,
            lambda: jax.lax.sort_key_val(keys, rows)[1],
        )
        return cls(process, order, times[jnp.append(order, order[-1])])

    @property
    def gaps(self) -> Float[Array, " n+1"]:
        """Only differences of times enter the arithmetic, so an offset costs no digits."""
        return jnp.diff(self.times, prepend=self.times[:1])

    def sorted(self, values: Float[Array, "n ..."], last: float = 0.0) -> Float[Array, "n+1 ..."]:
        padding = [(0, 1)] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values[self.order], padding, constant_values=last)

    def unsorted(self, values: Float[Array, "n+1 ..."]) -> Float[Array, "n ..."]:
        return jnp.zeros_like(values[:-1]).at[self.order].set(values[:-1], unique_indices=True)

    def rows(self, system: System, b: Float[Array, "n q"]) -> TimedRows:
        roots, penalties = self.sorted(system.root_weights()), self.sorted(system.penalties(), 1.0)
        return TimedRows(self.gaps, roots, penalties, self.sorted(b))

    def multiply(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """K v."""
        return self.unsorted(multiply(self.process, self.gaps, self.sorted(v)))

    def expansion(self, v: Float[Array, "n q"], at: Float[Array, " m"]) -> Float[Array, "m q"]:
        """Σᵢ vᵢ k(tᵢ, ·) at new times."""
        keep = lambda earlier, later, _: (earlier, later)
        sums = running_sums(self.process, self.gaps, self.sorted(v), keep)
        h = self.process.loadings[:, None, None]

        def values(rows: Array) -> Array:
            since, until, (earlier, later) = self._between(at[rows], sums)
            return jnp.sum(h * (product(since, earlier) + transposed_product(until, later)), 0).T

        return map_blocks(values, len(at), _QUERIES_PER_BLOCK)

    def variance(self, explained: Explained, at: Float[Array, " m"]) -> Float[Array, " m"]:
        """That at new times, given the rows on both sides.

        If the earlier rows explain E of a state and the later ones F, both leave
        (I − E)(I − F E)⁻¹(I − F).
        """
        since, until, (earlier, later) = self._between(at, explained[:2])
        earlier = product_by_transpose(product(since, earlier), since)
        later = transposed_product(until, product(later, until))
        h, identity = self.process.loadings[:, None, None], identity_like(earlier)
        # Where both sides fix a state, as they may that of a constant, rounding would leave 0/0.
        rounding = float(jnp.finfo(at.dtype).eps) / 3
        shared = inverse(identity - product(later, earlier) + rounding * identity)
        left, right = h - product(earlier, h), h - product(later, h)
        return jnp.sum(left * product(shared, right), axis=(0, 1))

    def _between(self, at: Float[Array, " m"], states: Any) -> tuple[Array, Array, Any]:
        """The transitions from the row before each time and to the next, and that row's states."""
        following = jnp.searchsorted(self.times[:-1], at, side="right")
        since = jnp.where(following > 0, at - self.times[following - 1], 0)
        until = jnp.where(following < len(self.order), self.times[following] - at, 0)
        both = self.process.transitions(jnp.concatenate([since, until]))
        own = jax.tree.map(lambda a: jnp.moveaxis(a[following], 0, -1), states)
        return both[..., : len(at)], both[..., len(at) :], own
