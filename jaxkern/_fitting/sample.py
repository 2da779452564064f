"""The rows from which `fit` learns its kernel."""

import numpy as np
from scipy.spatial import KDTree

from jaxkern._data.problem import Problem
from jaxkern._fitting.units import Standardized
from jaxkern._points.sets import Points, take

MOST_ROWS = 2000  # A step on so many takes under a second on a CPU.
# The pairs show the noise, and the patches the finest structure. Half the sample stays spread out.
_PAIRS, _PATCHES, _ROWS_PER_PATCH = 400, 4, 150
_ROWS_SCALED = 10_000


def sample_rows(
    problem: Problem, generator: np.random.Generator, is_exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """All rows, or `MOST_ROWS` of them; and as many that are purely random.

    Random rows lie too far apart to tell fine structure from noise, which an exact solve on all
    rows depends on. So for that, some of them come with their nearest neighbours.
    """
    rows = problem.present_rows()
    if len(rows) <= MOST_ROWS:
        return rows, rows
    chosen = generator.choice(len(rows), MOST_ROWS, replace=False)
    spread_out = rows[np.sort(chosen)]
    if not is_exact:
        return spread_out, spread_out
    near = nearest(problem.points, rows, rows[chosen[:_PAIRS]], _ROWS_PER_PATCH, generator)
    close = np.union1d(near[:, :2], near[:_PATCHES])
    chosen = np.concatenate([close, chosen[~np.isin(chosen, close)]])[:MOST_ROWS]
    return rows[np.sort(chosen)], spread_out


def nearest(
    X: Points, rows: np.ndarray, centres: np.ndarray, size: int, generator: np.random.Generator
) -> np.ndarray:
    """The `size` places in `rows` nearest to each centre in standardised columns, nearest first."""
    standardised = Standardized.of(X, rows[:: len(rows) // _ROWS_SCALED + 1], is_robust=True)
    order = generator.permutation(len(rows))  # Ties must not follow rows sorted by their targets.
    tree = KDTree(standardised(take(X, rows[order])), balanced_tree=False)
    return order[tree.query(standardised(take(X, centres)), size, workers=-1)[1]]
