"""The rows from which `fit` learns its kernel."""

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._fitting.units import as_table
from jaxkern._points.sets import Points, take
from jaxkern._runtime.randomness import host_generator
from jaxkern.solvers._problem import Problem

MOST_ROWS = 2000  # A step on so many takes under a second on a CPU.
# The pairs show the noise, and the patches the finest structure. Half the sample stays spread out.
_PAIRS, _PATCHES, _ROWS_PER_PATCH = 400, 4, 150
_ROWS_PER_BLOCK = 4096


def sample_rows(problem: Problem, key: PRNGKeyArray | None, is_exact: bool) -> np.ndarray:
    """All rows, or `MOST_ROWS` of them.

    Random rows lie too far apart to tell fine structure from noise, which an exact solve on all
    rows depends on. So for that, some of them come with their nearest neighbours.
    """
    rows = problem.present_rows()
    if len(rows) <= MOST_ROWS:
        return rows
    generator = host_generator(key)
    chosen = generator.choice(len(rows), MOST_ROWS, replace=False)
    if is_exact:
        nearest = _nearest(problem.points, rows, rows[chosen[:_PAIRS]], generator)
        close = np.union1d(nearest[:, :2], nearest[:_PATCHES])
        chosen = np.concatenate([close, chosen[~np.isin(chosen, close)]])[:MOST_ROWS]
    return rows[np.sort(chosen)]


def _nearest(
    X: Points, rows: np.ndarray, centres: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """The places in `rows` nearest to each centre in standardised columns, nearest first."""
    blocks = np.array_split(np.arange(len(rows)), max(1, len(rows) // _ROWS_PER_BLOCK))
    table = lambda block: as_table(take(X, rows[block]))
    mean = sum(table(block).sum(axis=0) for block in blocks) / len(rows)
    variance = sum(((table(block) - mean) ** 2).sum(axis=0) for block in blocks) / len(rows)
    standardised = lambda values: (values - mean) / np.sqrt(np.where(variance > 0, variance, 1))

    queries = standardised(as_table(take(X, centres)))
    places, distances = np.zeros((len(centres), 0), int), np.zeros((len(centres), 0))
    for block in blocks:
        values = standardised(table(block))
        # Ties are broken at random, since the rows may be sorted by their targets.
        norms = np.sum(values**2, axis=1) + 1e-12 * generator.random(len(block))
        distances = np.hstack([distances, norms - 2 * queries @ values.T])
        places = np.hstack([places, np.tile(block, (len(centres), 1))])
        kept = np.argpartition(distances, _ROWS_PER_PATCH - 1, axis=1)[:, :_ROWS_PER_PATCH]
        places, distances = (np.take_along_axis(a, kept, axis=1) for a in (places, distances))
    return np.take_along_axis(places, np.argsort(distances, axis=1), axis=1)
