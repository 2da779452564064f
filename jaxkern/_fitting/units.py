"""The scales of the data, so that a search sees the same numbers in any units."""

from typing import NamedTuple

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.sets import Points, is_point_set, parts, take

_IGNORED = 1e6  # The lengthscale of a constant column, over its size.
_TAIL = 3.0  # In ranges of the middle 80% of the targets.
_EXTREME = 40  # Usual distances from the median. A cell past that, such as −9999, sets no scale.


class Standardized(NamedTuple):
    """The centre and the deviation of each column, in a sample of rows."""

    centre: np.ndarray
    deviation: np.ndarray  # 0 for a column that is constant in all rows.

    @classmethod
    def of(cls, X: Points, rows: np.ndarray, *, is_robust: bool = False) -> "Standardized":
        table = as_table(take(X, rows))
        varies, is_kept = np.ptp(table, axis=0) > 0, is_usual(table) if is_robust else True
        centre = np.where(varies, table.mean(axis=0, where=is_kept), table[0])
        deviation = table.std(axis=0, where=is_kept)
        if not varies.all():  # A rare indicator may vary only outside the sample.
            ends = jax.tree.map(lambda part: np.stack([part.min(axis=0), part.max(axis=0)]), X)
            deviation = np.where(varies, deviation, np.ptp(as_table(ends), axis=0))
        # Flags share one unit. In its own, the rarest flag would count for the most.
        is_flag = varies & np.all((table == table.min(axis=0)) | (table == table.max(axis=0)), 0)
        if is_robust and is_flag.any():
            ranges = np.ptp(table, axis=0)[is_flag]
            deviation[is_flag] = ranges * np.sqrt(np.mean((deviation[is_flag] / ranges) ** 2))
        return cls(centre, deviation)

    def __call__(self, X: Points) -> np.ndarray:
        """Rounding makes the values, and so the path of a search, the same in all units."""
        return np.round((as_table(X) - self.centre) / self.scales(), 7)

    def scales(self) -> np.ndarray:
        """A unit of length for each column."""
        ignored = _IGNORED * np.maximum(np.abs(self.centre), 1)
        return np.where(self.deviation > 0, self.deviation, ignored)


def is_usual(table: np.ndarray) -> np.ndarray:
    """Which cells are not extreme in their column."""
    distances = np.abs(table - np.median(table, axis=0))
    # Each distance counts once, or a column that is mostly 0 and 1 would have no other usual cell.
    distinct = map(np.unique, distances.T)
    usual = [d[len(d) // 2] for d in distinct]
    return distances <= _EXTREME * np.array(usual)


def is_wild(y: np.ndarray) -> np.ndarray:
    """The few rows whose targets lie further from all others than those are spread, like −9999."""
    found, few = np.zeros(len(y), bool), len(y) // 10
    for side in [*y.T, *-y.T] if few else []:
        ordered = np.sort(side)
        low, below, above = ordered[few], ordered[-few - 1 : -1], ordered[-few:]
        is_apart = above - below > np.maximum(below - low, ordered[-1] - above)
        has_no_tail = below - low < _TAIL * (below[0] - low)  # A peak thins out by degrees.
        found |= side > below[is_apart & has_no_tail].min(initial=np.inf)
    return found


def as_table(X: Points) -> np.ndarray:
    """Every number in each point, as a row of a float64 host array."""
    if any(map(is_point_set, parts(X))):
        raise InputError(
            "A kernel is chosen automatically only for points made of numbers. For strings, graphs "
            "or measurements, pass a kernel, as to jk.learn."
        )
    return np.hstack([np.asarray(part, float).reshape(len(part), -1) for part in parts(X)])


def from_table(table: np.ndarray, like: Points) -> Points:
    """The inverse of `as_table`, for points laid out as those of `like`."""
    leaves, layout = jax.tree.flatten(like)
    pieces = np.split(table, np.cumsum([leaf[0].size for leaf in leaves])[:-1], axis=1)
    shaped = (p.reshape(-1, *leaf.shape[1:]) for p, leaf in zip(pieces, leaves, strict=True))
    return jax.tree.unflatten(layout, shaped)
