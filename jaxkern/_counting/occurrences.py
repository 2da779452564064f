"""Inner products of sparse counts on the host, where nothing has to be compiled."""

import numpy as np
import scipy.sparse
from jaxtyping import Shaped

from jaxkern._counting.hashing import Key

_ITEMS_AT_ONCE, _DENSE_AT_ONCE = 256, 2**22
_FREQUENT_FRACTION = 1 / 64  # Past this fraction of the items, a feature is quicker held dense.


def occurrences(
    keys: Key, owners: np.ndarray, items: int, counts: np.ndarray | None = None
) -> scipy.sparse.csr_array:
    """The counts of each key in each item, as items × distinct keys."""
    distinct, features = np.unique(
        keys.high.astype(np.uint64) << 32 | keys.low, return_inverse=True
    )
    counts = np.ones(len(owners)) if counts is None else counts.astype(float)
    return scipy.sparse.csr_array((counts, (owners, features)), (items, len(distinct)))


def exact_dtype(levels: list[scipy.sparse.csr_array], otherwise: np.dtype) -> np.dtype:
    """The least type for all inner products. None exceeds the largest squared norm."""
    largest = max(level.multiply(level).sum(axis=1).max() for level in levels)
    return np.min_scalar_type(int(largest)) if largest < 2**32 else otherwise


def product_table(
    levels: list[scipy.sparse.csr_array], dtype: np.dtype
) -> Shaped[np.ndarray, "levels items items"]:
    items = levels[0].shape[0]
    table = np.empty((len(levels), items, items), dtype)
    for level, products in zip(levels, table, strict=True):
        holders = np.bincount(level.indices, minlength=level.shape[1])
        is_frequent = holders > max(1, _FREQUENT_FRACTION * items)
        frequent, rare = (level[:, chosen].astype(dtype) for chosen in (is_frequent, ~is_frequent))
        width = np.clip(_DENSE_AT_ONCE // (1 + frequent.shape[1]), 1, _ITEMS_AT_ONCE)
        for first in range(0, items, width):
            block = slice(first, first + width)
            products[:, block] = frequent @ frequent[block].T.toarray(order="C")
        by_feature = rare.T.tocsr()
        for first in range(0, items, _ITEMS_AT_ONCE):
            block = slice(first, first + _ITEMS_AT_ONCE)
            products[block] += (rare[block] @ by_feature).toarray()
    return table
