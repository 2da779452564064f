"""Which rows each row, and each new point, is conditioned on.

Rows are put in a random order, so that the first of them are spread thinly over the whole field
and carry the long range (Guinness, 2018). A tree searches among concrete vectors, and compiled code
compares all pairs. Both find the same rows.
"""

import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.spatial import KDTree

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._linalg import neighbours, tree_search
from jaxkern._measurements.evaluation import entries, gram_diagonal
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import sized
from jaxkern._runtime.memory import Area
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete, stop_gradient
from jaxkern.solvers._vecchia.metric import Coordinates, coordinates

MOST_ROWS_TRACED = 50_000  # Comparing all their pairs takes some seconds.
_ROWS_COMPARED = 128
_LARGEST_STRETCH = 1.5  # Of one direction against another. Up to here most neighbours stay.
_LARGEST_COORDINATE = 1e18  # Its square is still a float32.

# The tree of each model's points, by the identity of their array, for as long as that lives.
_trees: dict[int, tuple[Any, list[Any], np.ndarray, KDTree]] = {}


class Neighbourhoods(eqx.Module):
    """The rows in their random order, and the neighbours of each by their places in that order."""

    order: Int[Array, " n"]
    places: Int[Array, "n k+1"]  # The last is the row's own, and −1 stands for none.
    spacing: Float[Array, "s s"]  # The first rows' squared distances, when they were found.

    @property
    def rows(self) -> Int[Array, "n k+1"]:
        return jnp.where(self.places >= 0, self.order[self.places], -1)


class NeighbourSearch(NamedTuple):
    """A search among the rows that are present, in the distances of a kernel."""

    kernel: Kernel
    points: Points
    weights: Any
    dtype: np.dtype

    def among_rows(self, k: int, key: PRNGKeyArray | None) -> Neighbourhoods:
        """The k nearest earlier rows of each row."""
        n, k = count(self.points), max(1, min(k, count(self.points) - 1))
        with jax.ensure_compile_time_eval():
            self = stop_gradient(self)
            if is_concrete((self, key)):
                order, limits, spacing = _ordered(self, key)
                if (rows := self._on_host(self.points)) is None:
                    found: Any = _among_all_pairs(self, None, order, limits, k)
                else:
                    found = tree_search.nearest_before(rows[order], np.asarray(limits), k)
                places: Any = np.c_[found, np.arange(n, dtype=np.int32)]
                return Neighbourhoods(order, places, spacing)
        if n > MOST_ROWS_TRACED:
            raise InputError(
                f"Under jit, grad or vmap, Vecchia would compare all pairs of {n:,} rows, and its "
                f"limit is {MOST_ROWS_TRACED:,}. Outside, call solver = solver.prepare(k, X)."
            )
        order, limits, spacing = _ordered(self, key)
        found = _among_all_pairs(self, None, order, limits, k)
        return Neighbourhoods(order, jnp.c_[found, jnp.arange(n, dtype=np.int32)], spacing)

    def around(self, Z: Points, k: int) -> Int[Array, "m k"]:
        """The k nearest rows of each new point."""
        k = min(k, count(self.points))
        with jax.ensure_compile_time_eval():
            held, Z = stop_gradient((self, Z))
            if is_concrete((held, Z)) and (queries := held._on_host(Z)) is not None:
                rows, tree = self._tree()
                found = tree_search.nearest(tree, queries, np.full(len(queries), tree.n), k)
                return np.where(found >= 0, rows[found], -1)  # type: ignore[return-value]
        return _around(held, Z, k)

    def is_stretched_from(self, near: Neighbourhoods) -> Bool[Array, ""]:
        """Whether the kernel's distances have changed much since `near` was found."""
        return _is_stretched(stop_gradient(self), near.order[:_ROWS_COMPARED], near.spacing)

    def _tree(self) -> tuple[np.ndarray, KDTree]:
        """The rows that are present, and their tree."""
        anchor, (leaves, layout) = jax.tree.leaves(self.points)[0], jax.tree.flatten(self[:3])
        leaves, known = [leaf for leaf in leaves if leaf is not anchor], _trees.get(id(anchor))
        if not (known and known[0] == layout and all(map(operator.is_, known[1], leaves))):
            if not known:
                weakref.finalize(anchor, _trees.pop, id(anchor))
            rows = np.flatnonzero(self._present()).astype(np.int32)
            tree = KDTree(self._on_host(self.points)[rows], balanced_tree=False)
            _trees[id(anchor)] = known = layout, leaves, rows, tree
        return known[2:]

    def _on_host(self, X: Points) -> Any:
        """The scaled coordinates, if there are any. A point outside the domain fails later."""
        if (found := _coordinates(self.kernel, X, self.dtype)) is None:
            return None
        scaled = np.nan_to_num(np.asarray(found.columns, float) * np.asarray(found.scales))
        return scaled.clip(-_LARGEST_COORDINATE, _LARGEST_COORDINATE)

    def _present(self) -> Any:
        return np.ones(count(self.points), bool) if self.weights is None else self.weights > 0


@compiled
def _coordinates(k: Kernel, X: Points, dtype: np.dtype) -> Coordinates | None:
    return coordinates(cast(k, dtype), cast(X, dtype), dtype)


@compiled
def _ordered(search: NeighbourSearch, key: PRNGKeyArray | None) -> tuple[Array, Array, Array]:
    """The order, how many rows before each may be its neighbours, and the `spacing`.

    An absent row comes last, and changes the rank of no other.
    """
    present = jnp.asarray(search._present())
    ranks = jax.random.uniform(or_default(key), present.shape, jnp.float32)
    order = jnp.argsort(jnp.where(present, ranks[jnp.cumsum(present) - 1], 1)).astype(np.int32)
    limits = jnp.minimum(jnp.arange(len(order), dtype=np.int32), present.sum(dtype=np.int32))
    return order, limits, _spacing(search, order[:_ROWS_COMPARED])


def _spacing(search: NeighbourSearch, rows: Array) -> Array:
    found = _coordinates(search.kernel, take(search.points, rows), search.dtype)
    every = jnp.arange(len(rows))
    return jnp.zeros((1, 1), search.dtype) if found is None else found.squared(every, found, every)


@compiled
def _is_stretched(search: NeighbourSearch, rows: Array, before: Array) -> Array:
    ratios = _spacing(search, rows) / jnp.where(before > 0, before, jnp.nan)
    low, high = jnp.nanquantile(ratios, jnp.array([0.02, 0.98], ratios.dtype))
    return high > _LARGEST_STRETCH**2 * low


@compiled
def _around(search: NeighbourSearch, Z: Points, k: int) -> Array:
    present = jnp.asarray(search._present())
    order = jnp.argsort(~present).astype(np.int32)
    found = _among_all_pairs(search, Z, order, jnp.full(count(Z), present.sum(dtype=np.int32)), k)
    return jnp.where(found >= 0, order[found], -1)


@compiled
def _among_all_pairs(
    search: NeighbourSearch, Z: Points, order: Array, limits: Array, k: int
) -> Array:
    """For `Z`, or else for the rows in their `order`, the places of the nearest before `limits`."""
    kernel, X, asked = cast((search.kernel, search.points, Z), search.dtype)
    distances = _distances(kernel, X, X if Z is None else asked, search.dtype)
    block = lambda i, j: -tree_search.rounded(distances(order[i] if Z is None else i, order[j]))
    find = lambda area: neighbours.nearest_before(block, len(order), limits, k, area, is_exact=True)
    area, pairs = Area.of(search.dtype.itemsize), len(limits) * len(order)
    return sized(find, cpu=area.cpu, accelerator=area.accelerator if pairs > area.cpu else area.cpu)


def _distances(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Callable[..., Array]:
    """Squared ones between coordinates, or else one less the correlation."""
    rows, queries = coordinates(k, X, dtype), coordinates(k, Z, dtype)
    if rows is not None and queries is not None:
        return lambda i, j: queries.squared(i, rows, j)
    block, variances = entries(k, Z, X, dtype), (gram_diagonal(k, side, dtype) for side in (Z, X))
    left, right = (jax.lax.rsqrt(jnp.where(v > 0, v, 1)) for v in variances)
    return lambda i, j: 1 - jnp.abs(block(i, j)) * left[i, None] * right[None, j]
