"""Which rows each row, and each new point, is conditioned on.

Rows are put in a random order, so that the first of them are spread thinly over the whole field
and carry the long range (Guinness, 2018).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxkern._kernel.base import Kernel
from jaxkern._linalg import neighbours, tree_search
from jaxkern._measurements.evaluation import entries, gram_diagonal
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import sized
from jaxkern._runtime.memory import Area
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import array_module, is_concrete, stop_gradient
from jaxkern.solvers._vecchia.metric import coordinates, squared_distances

_LARGEST_COORDINATE = 1e18  # Its square is still a float32.


class Neighbourhoods(eqx.Module):
    """The rows in their random order, and the neighbours of each by their places in that order."""

    order: Int[Array, " n"]
    places: Int[Array, "n k+1"]  # The last is the row's own, and −1 stands for none.

    @property
    def rows(self) -> Int[Array, "n k+1"]:
        return jnp.where(self.places >= 0, self.order[self.places], -1)


class Search(NamedTuple):
    """A search among the rows that are present.

    `on_host` it takes a tree, and gives `None` unless the points are concrete vectors. In compiled
    code it compares all pairs.
    """

    kernel: Kernel
    points: Points
    weights: Any
    dtype: np.dtype
    on_host: bool

    def among_rows(self, k: int, key: PRNGKeyArray | None) -> Neighbourhoods | None:
        """The k nearest earlier rows of each row."""
        if (self.on_host and not is_concrete(key)) or (nearest := self._nearest(None)) is None:
            return None
        with jax.ensure_compile_time_eval():
            ranks = _ranks(key, present := self._present())
        xp = np if self.on_host else jnp
        order = xp.argsort(xp.asarray(ranks), stable=True).astype(np.int32)
        own = xp.arange(len(order), dtype=np.int32)
        found = nearest(
            order, xp.minimum(own, present.sum(dtype=np.int32)), max(1, min(k, len(order) - 1))
        )
        return Neighbourhoods(order, xp.hstack([found, own[:, None]]))

    def around(self, Z: Points, k: int) -> Int[Array, "m k"] | None:
        """The k nearest rows of each new point."""
        if (nearest := self._nearest(Z)) is None:
            return None
        xp, present = np if self.on_host else jnp, self._present()
        order = xp.argsort(~present, stable=True).astype(np.int32)
        found = nearest(order, xp.full(count(Z), present.sum(dtype=np.int32)), min(k, len(order)))
        return xp.where(found >= 0, order[found], -1)

    def _present(self) -> Any:
        with jax.ensure_compile_time_eval():
            weights = stop_gradient(self.weights)
        if weights is None or (self.on_host and not is_concrete(weights)):
            return np.ones(count(self.points), bool)
        return array_module(weights).asarray(weights) > 0

    def _nearest(self, Z: Points) -> Callable[[Any, Any, int], Any] | None:
        """Given an order of the rows, it finds the places of the nearest before some limits."""
        if not self.on_host:
            k, X, Z = cast(stop_gradient((self.kernel, self.points, Z)), self.dtype)
            return _among_all_pairs(k, X, Z, self.dtype)
        with jax.ensure_compile_time_eval():
            k, X, Z = cast(stop_gradient((self.kernel, self.points, Z)), self.dtype)
            if not is_concrete((X, Z)):
                return None
            rows = coordinates(k, X, self.dtype, like=X)
            queries = rows if Z is None else coordinates(k, Z, self.dtype, like=X)
        if rows is None or queries is None:
            return None
        # A point outside the kernel's domain is refused later, by its NaN.
        points, asked = (
            np.nan_to_num(np.asarray(part, float)).clip(-_LARGEST_COORDINATE, _LARGEST_COORDINATE)
            for part in (rows, queries)
        )
        return lambda order, limits, size: tree_search.nearest_before(
            points[order], asked[order] if Z is None else asked, limits, size
        )


def _among_all_pairs(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Callable[..., Array]:
    closeness, area = _closeness(k, X, X if Z is None else Z, dtype), Area.of(dtype.itemsize)

    def nearest(order: Array, limits: Array, size: int) -> Array:
        block = lambda rows, columns: closeness(order[rows] if Z is None else rows, order[columns])
        search = lambda area: neighbours.nearest_before(block, len(order), limits, size, area)
        if len(limits) * len(order) <= area.cpu:
            return search(area.cpu)
        return sized(search, cpu=area.cpu, accelerator=area.accelerator)

    return nearest


def _closeness(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Callable[..., Array]:
    """Minus a distance: that between coordinates, or else one less the correlation."""
    rows, queries = coordinates(k, X, dtype), coordinates(k, Z, dtype)
    if rows is not None and queries is not None:
        return lambda i, j: -squared_distances(queries[i], rows[j])
    block, variances = entries(k, Z, X, dtype), (gram_diagonal(k, side, dtype) for side in (Z, X))
    left, right = (jax.lax.rsqrt(jnp.where(v > 0, v, 1)) for v in variances)
    return lambda i, j: jnp.abs(block(i, j)) * left[i, None] * right[None, j] - 1


@compiled
def _ranks(key: PRNGKeyArray | None, present: Array) -> Float[Array, " n"]:
    """They give the order. An absent row comes last, and changes the rank of no other."""
    ranks = jax.random.uniform(or_default(key), present.shape, jnp.float32)
    return jnp.where(present, ranks[jnp.cumsum(present) - 1], 1)
