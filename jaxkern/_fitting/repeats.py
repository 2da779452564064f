"""Rows that repeat exactly, target and all: copies of one record, or separate observations?

Taken as observations, one record entered twice proves to the likelihood that there is no noise.
Taken as copies, a table of a few categories loses its counts, which are all that it has to say.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxkern._points.ragged import Ragged, RaggedSet
from jaxkern._points.sets import Points, count, is_point_set, parts

# Five yes-or-no columns make 32 points. Records that were copied by mistake seldom come four times.
_FEW_POINTS, _MANY_REPEATS = 32, 4


class Repeats(NamedTuple):
    """The distinct rows of a table, in sorted order."""

    first: Int[np.ndarray, " m"]  # Where each first appears.
    totals: Float[np.ndarray, " m"]  # The weight of all its repeats.
    point: Int[np.ndarray, " m"]  # The places of its point and its target among the distinct ones.
    target: Int[np.ndarray, " m"]

    @classmethod
    def of(cls, X: Points, y: Any, weights: Any) -> "Repeats":
        point, target = _ranks(np.column_stack(list(map(_ranks, parts(X))))), _ranks(y)
        group = _ranks(np.column_stack([point, target]))
        first = np.unique(group, return_index=True)[1]
        totals = np.bincount(group, np.ones(count(X)) if weights is None else weights)
        return cls(first, totals, point[first], target[first])

    @property
    def are_observations(self) -> bool:
        """If a few points repeat often, or most weight is at points with several targets."""
        targets_at, weight = np.bincount(self.point), self.totals.sum()
        if len(targets_at) <= _FEW_POINTS and weight >= _MANY_REPEATS * len(self.first):
            return True
        return bool(self.totals[targets_at[self.point] > 1].sum() > weight / 2)


def without_copies(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """Weights under which a copy adds to the first of its kind, and is itself absent."""
    repeats = Repeats.of(X, y, weights)
    if len(repeats.first) == len(y) or repeats.are_observations:
        return weights
    return np.bincount(repeats.first, repeats.totals, len(y))


def _ranks(part: Any) -> np.ndarray:
    """The place of each row among the distinct ones."""
    if isinstance(part, RaggedSet):
        stores = jax.tree.leaves(part, is_leaf=lambda node: isinstance(node, Ragged))
        by_item = [_list_ranks(store) for store in stores if isinstance(store, Ragged)]
        return _ranks(np.column_stack(by_item)[np.asarray(part.rows)])
    if is_point_set(part):
        return np.arange(len(part))
    table = np.asarray(part).reshape(len(part), -1)
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()


def _list_ranks(store: Ragged) -> np.ndarray:
    lists = np.split(np.asarray(store.values), np.asarray(store.starts))[1:-1]
    return np.unique(np.array([one.tobytes() for one in lists], object), return_inverse=True)[1]
