"""The rows from which `fit` learns its kernel."""

import numpy as np
import scipy
from jaxtyping import Float, PRNGKeyArray

from jaxkern._fitting.units import Standardized
from jaxkern._points.sampling import host_generator
from jaxkern.solvers._problem import Problem

MOST_ROWS = 2000
_PAIRS, _PATCHES, _ROWS_PER_PATCH = 400, 4, 150
_MOST_COPIES = 2 / 3  # As a share of the rows.


def sample_rows(problem: Problem, key: PRNGKeyArray | None, is_exact: bool) -> np.ndarray:
    """All rows, or `MOST_ROWS` of them.

    Random rows lie too far apart to tell fine structure from noise, which an exact solve on all
    rows depends on. So for that, some of them come with their nearest neighbours.
    """
    present = problem.present_rows()
    rows = np.arange(problem.rows) if present is None else present
    if len(rows) <= MOST_ROWS:
        return rows
    chosen = host_generator(key).choice(len(rows), MOST_ROWS, replace=False)
    if is_exact and (table := Standardized.of(problem.points, rows).values).size:
        tree = scipy.spatial.KDTree(table)
        pairs = tree.query(table[chosen[:_PAIRS]], 2)[1]
        patches = tree.query(table[chosen[:_PATCHES]], _ROWS_PER_PATCH)[1]
        close = np.union1d(pairs, patches)
        chosen = np.concatenate([close, chosen[~np.isin(chosen, close)]])[:MOST_ROWS]
    return rows[np.sort(chosen)]


def without_copies(
    table: Float[np.ndarray, "n d"], weights: Float[np.ndarray, " n"] | None
) -> Float[np.ndarray, " n"] | None:
    """Weights under which each row that is an exact copy adds to the first, and is itself absent.

    One record entered twice would prove to the likelihood that there is no noise. Only where nearly
    all rows are copies are they taken as independent observations.
    """
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    if not 0 < 1 - len(first) / len(table) <= _MOST_COPIES:
        return weights
    return np.bincount(first[group.ravel()], weights, len(table)).astype(float)
