"""The scales of the data, so that a search sees the same numbers in any units."""

from typing import NamedTuple

import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.sets import Points, is_point_set, parts


class Standardized(NamedTuple):
    """The columns of a table that vary, at mean 0 and deviation 1, and how to get back."""

    values: np.ndarray
    centre: np.ndarray
    deviation: np.ndarray  # 0 for a constant column.

    @classmethod
    def of(cls, table: np.ndarray) -> "Standardized":
        varies = np.ptp(table, axis=0) > 0
        centre = np.where(varies, table.mean(axis=0), table[0])
        deviation = np.where(varies, table.std(axis=0), 0.0)
        # Rounding makes the values, and so the path of a search, the same in all units.
        values = np.round((table - centre)[:, varies] / deviation[varies], 7)
        return cls(values, centre, deviation)


def as_table(X: Points) -> np.ndarray:
    """Every number in each point, as a row of a float64 host array."""
    if any(map(is_point_set, parts(X))):
        raise InputError(
            "A kernel is chosen automatically only for points made of numbers. For strings, graphs "
            "or measurements, pass a kernel to jk.learn or jk.classify."
        )
    return np.hstack([np.asarray(part, float).reshape(len(part), -1) for part in parts(X)])
