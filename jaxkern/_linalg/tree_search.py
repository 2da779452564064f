"""The search of `neighbours`, in O(log n) for each row, for concrete vectors on the host."""

import math

import numpy as np
import scipy.spatial
from jaxtyping import Float, Int

_GROWTH = 1.25  # Of the part of the points that each tree holds. The rest of it is earlier.
_SPARE = 8  # So many more are looked at, so that points at equal distances are all seen.
_NUMBERS_PER_BLOCK = 2**20


def nearest_before(
    points: Float[np.ndarray, "n d"],
    queries: Float[np.ndarray, "m d"],
    limits: Int[np.ndarray, " m"],
    k: int,
) -> Int[np.ndarray, "m k"]:
    """For each query, the k nearest of the points before its limit, or −1 for none.

    The limits must not decrease. As in the compiled search, the earlier of two points wins a tie.
    """
    found, start = np.full((len(queries), k), -1, np.int32), np.searchsorted(limits, 1)
    while start < len(queries):
        stop = np.searchsorted(limits, _GROWTH * limits[start] + 4 * k, "right")
        tree = scipy.spatial.KDTree(points[: limits[stop - 1]], balanced_tree=False)
        left, width = np.arange(start, stop), math.ceil(k * tree.n / limits[start]) + _SPARE
        while len(left):
            width = min(width, tree.n)
            for rows in np.array_split(left, math.ceil(len(left) * width / _NUMBERS_PER_BLOCK)):
                found[rows, :width] = _best(tree, queries[rows], limits[rows], width)[:, :k]
            is_short = (found[left] >= 0).sum(axis=1) < np.minimum(k, limits[left])
            left, width = left[is_short & (width < tree.n)], 2 * width
        start = stop
    return found


def _best(
    tree: scipy.spatial.KDTree, queries: np.ndarray, limits: np.ndarray, width: int
) -> np.ndarray:
    distances, places = tree.query(queries, range(1, width + 1), workers=-1)
    # The bits of a positive float sort as it does, so one sort orders by distance and then place.
    keys = (distances**2).astype(np.float32).view(np.int32).astype(np.int64) << 32 | places
    keys = np.where(places < limits[:, None], keys, np.iinfo(np.int64).max)
    return np.sort(keys, axis=1).astype(np.int32)  # The low half of the largest key is −1.
