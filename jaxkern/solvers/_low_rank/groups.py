"""Groups as explicit features: an indicator for each level that the training rows have."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._catalogue.categorical import Group
from jaxkern._catalogue.featured import Featured, Features
from jaxkern._combinators.inputs import Selected
from jaxkern._combinators.weighting import Modulated
from jaxkern._data.problem import Problem
from jaxkern._kernel.algebra import Pointwise
from jaxkern._kernel.base import Kernel
from jaxkern._points.coordinates import as_matrix, as_vector
from jaxkern._points.sets import Point, Points, is_point_set, map_points, parts
from jaxkern._runtime.padding import to_device, to_host
from jaxkern._runtime.tracing import is_concrete

Levels: TypeAlias = tuple[Float[Array, "levels d"], ...]  # Sorted, for each group of a kernel.


class Indicators(Featured):
    """`group`, among these levels. It is 0 at any other."""

    levels: Float[Array, "levels d"]

    def find(self, x: Point) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """The place of a point among the levels, by bisection, and whether it is there."""
        x, last = as_vector(x).astype(self.levels.dtype), len(self.levels) - 1

        def advance(place: Array, step: Array) -> tuple[Array, None]:
            level = self.levels[trial := jnp.minimum(place + step, last)]
            column = jnp.argmax(level != x)
            return jnp.where(level[column] <= x[column], trial, place), None

        steps: Any = 2 ** np.arange(last.bit_length() + 1, dtype=np.int32)[::-1]
        place = jax.lax.scan(advance, jnp.int32(0), steps)[0]
        return place, jnp.all(self.levels[place] == x)

    def feature_function(self, dtype: np.dtype) -> Features:
        return lambda x: jnp.all(self.levels == as_vector(x).astype(dtype)[None], 1).astype(dtype)


def _with_groups(k: Kernel, X: Points, change: Callable[[Points], Kernel]) -> Kernel:
    """`k` with each group changed, given the points that it sees, if there are any."""
    if isinstance(k, Group):
        return change(X)
    if not isinstance(k, Pointwise | Selected | Modulated):
        return k
    X = k.map_set(X) if isinstance(k, Selected) and X is not None else X
    is_child = lambda node: isinstance(node, Kernel) and node is not k
    within = lambda node: _with_groups(node, X, change) if is_child(node) else node
    return jax.tree.map(within, k, is_leaf=is_child)


def _seen_by_groups(k: Kernel, X: Points) -> list[Points]:
    seen: list[Points] = []
    _with_groups(k, X, lambda own: seen.append(own) or k)  # type: ignore[func-returns-value]
    return seen


def levels_of(problem: Problem, known: Levels = ()) -> Levels:
    """Reserved rows have none, and traced rows only those that are `known` from `learn`."""
    k, X, groups = problem.kernel, problem.points, len(_seen_by_groups(problem.kernel, None))
    if not groups or problem.data.used is not None or any(map(is_point_set, parts(X))):
        return ()
    if not is_concrete(X):
        return known if len(known) == groups else ()
    tables = (as_matrix(own, problem.dtype, np) for own in _seen_by_groups(k, to_host(X)))
    return to_device(tuple(np.unique(table, axis=0) for table in tables))


def with_indicators(k: Kernel, levels: Levels) -> Kernel:
    """A kernel with finite features, which equals `k` where either point has only these levels."""
    each = iter(levels)
    return _with_groups(k, None, lambda _: Indicators(next(each))) if levels else k


def has_indicators(k: Kernel) -> bool:
    return isinstance(k, Indicators) or any(map(has_indicators, k.child_kernels()))


def are_known(levels: Levels, k: Kernel, X: Points) -> Any:
    """Whether the points have no other levels."""
    pairs = zip(levels, _seen_by_groups(k, X) if levels else (), strict=True)
    found = (map_points(Indicators(own).find, seen)[1].all() for own, seen in pairs)
    return functools.reduce(operator.and_, found, True)
