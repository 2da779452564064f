"""The scales of the data, so that a search sees the same numbers in any units."""

from typing import NamedTuple

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.sets import Points, is_point_set, parts, take

_IGNORED = 1e6  # The lengthscale of a constant column, over its size.


class Standardized(NamedTuple):
    """The columns that vary in a sample of rows, at mean 0 and deviation 1, and how to get back."""

    values: np.ndarray
    varies: np.ndarray
    centre: np.ndarray
    deviation: np.ndarray  # 0 for a column that is constant in all rows.

    @classmethod
    def of(cls, X: Points, rows: np.ndarray) -> "Standardized":
        table = as_table(take(X, rows))
        varies = np.ptp(table, axis=0) > 0
        centre = np.where(varies, table.mean(axis=0), table[0])
        deviation = table.std(axis=0)
        if not varies.all():  # A rare indicator may vary only outside the sample.
            ends = jax.tree.map(lambda part: np.stack([part.min(axis=0), part.max(axis=0)]), X)
            deviation = np.where(varies, deviation, np.ptp(as_table(ends), axis=0))
        # Rounding makes the values, and so the path of a search, the same in all units.
        values = np.round((table - centre)[:, varies] / deviation[varies], 7)
        return cls(values, varies, centre, deviation)

    def scales(self) -> np.ndarray:
        """A unit of length for each column."""
        ignored = _IGNORED * np.maximum(np.abs(self.centre), 1)
        return np.where(self.deviation > 0, self.deviation, ignored)


def as_table(X: Points) -> np.ndarray:
    """Every number in each point, as a row of a float64 host array."""
    if any(map(is_point_set, parts(X))):
        raise InputError(
            "A kernel is chosen automatically only for points made of numbers. For strings, graphs "
            "or measurements, pass a kernel, as to jk.learn."
        )
    return np.hstack([np.asarray(part, float).reshape(len(part), -1) for part in parts(X)])
