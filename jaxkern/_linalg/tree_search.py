"""The search of `neighbours`, in O(log n) for each row, for concrete vectors on the host."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

_GROWTH = 1.25  # Each tree holds this many times more points than the one before.
_SPARE = 8  # So many more are looked at, which mostly shows all points at equal distances.
_NUMBERS_PER_BLOCK = 2**20


def rounded(distances: Any) -> Any:
    """To 16 bits, so that rounding does not decide between points at equal distances."""
    if isinstance(distances, jax.Array):
        return jax.lax.reduce_precision(distances.astype(np.float32), 8, 15)
    bits = distances.astype(np.float32).view(np.int32)
    return ((bits + 0x7F + (bits >> 8 & 1)) & ~0xFF).view(np.float32)


def nearest_before(
    points: Float[np.ndarray, "n d"], limits: Int[np.ndarray, " n"], k: int
) -> Int[np.ndarray, "n k"]:
    """For each point, the k nearest of those before its limit. The limits must not decrease."""
    found, start = np.full((len(points), k), -1, np.int32), np.searchsorted(limits, 1)
    while start < len(points):
        stop = np.searchsorted(limits, _GROWTH * limits[start] + 4 * k, "right")
        tree = KDTree(points[: limits[stop - 1]], balanced_tree=False)
        found[start:stop], start = nearest(tree, points[start:stop], limits[start:stop], k), stop
    return found


def nearest(
    tree: KDTree, queries: Float[np.ndarray, "m d"], limits: Int[np.ndarray, " m"], k: int
) -> Int[np.ndarray, "m k"]:
    """For each query, the k nearest points of the tree before its limit, or −1 for none.

    As in the compiled search, the earlier of two points wins a tie.
    """
    found, is_open = np.full((len(queries), k), -1, np.int32), np.ones(len(queries), bool)
    width = math.ceil(k * tree.n / limits.min()) + _SPARE
    while len(left := np.flatnonzero(is_open)):
        width = min(width, tree.n)
        for rows in np.array_split(left, math.ceil(len(left) * width / _NUMBERS_PER_BLOCK)):
            distances, places = tree.query(queries[rows], range(1, width + 1), workers=-1)
            # The bits of a positive float sort as it does, so one sort orders by both.
            keys = rounded(distances**2).view(np.int32).astype(np.int64) << 32 | places
            best = np.sort(np.where(places < limits[rows, None], keys, 2**63 - 1), axis=1)[:, :k]
            found[rows, :width] = best.astype(np.int32)  # The low half of the largest key is −1.
            is_open[rows] = (best[:, -1] >> 32 >= keys[:, -1] >> 32) & (width < tree.n)
        width *= 2
    return found
