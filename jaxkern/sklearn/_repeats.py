"""One form for a weighted table, in which a weight counts repeats.

Rows in any order, repeated or given a whole weight, come out as the very same arrays. So learning
takes the same path for all of them, and not only a similar one.
"""

from typing import Any

import jax
import numpy as np

from jaxkern._core.stored import replace
from jaxkern._fitting.sample import MOST_ROWS
from jaxkern._points.ragged import Ragged, RaggedSet
from jaxkern._points.sets import is_point_set, parts
from jaxkern.solvers._problem import Problem


def merged(problem: Problem) -> Problem:
    """Without rows of weight 0, with identical rows as one weighted row, and sorted."""
    if (present := problem.present_rows()) is not None:
        problem = problem.take(present)
    weights = np.ones(problem.rows) if problem.weights is None else np.asarray(problem.weights)
    site = _ranks(np.column_stack([_ranks(part) for part in parts(problem.points)]))
    group = _ranks(np.column_stack([site, _ranks(problem.targets)]))
    first, totals = np.unique(group, return_index=True)[1], np.bincount(group, weights)
    copies = _copies(site[first], totals)
    shares = np.repeat(totals / copies, copies)
    rows = problem.take(np.repeat(first, copies))
    return replace(rows, weights=None if np.all(shares == 1) else shares)


def _copies(site: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How many rows each merged row stays, if most weight is at points with several targets.

    Such a table, of a few categories say, has its evidence in its counts. Merged, it would look
    like a handful of rows that contradict each other, and be taken for noise.
    """
    is_disputed = np.bincount(site)[site] > 1
    if totals[is_disputed].sum() <= totals.sum() / 2:
        return np.ones(len(totals), int)
    return np.maximum(totals * min(1, MOST_ROWS / totals.sum()), 1).astype(int)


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
