"""The starts from which `fit` learns under Student's t."""

from typing import Any

import numpy as np

from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._fitting.kernels.family import Family
from jaxkern._fitting.outliers import weights_of
from jaxkern._fitting.search import REFINING_STEPS, Fitted, from_best_start
from jaxkern.losses._student import StudentT

_TRIMMED_STEPS = 16
_NEAR = 3.0  # In median distances, which makes two deviations of normal targets.


def despite_heavy_tails(sample: Problem, df: Any, squares: Fitted, start: Family) -> Fitted:
    """Go on from least squares, and from least squares on the rows with targets near the median.

    Many outliers lead the first to a kernel that follows them, where the search then stays.
    """
    y = np.asarray(sample.targets)
    distances = np.linalg.norm(y - np.median(y, axis=0), axis=1)
    is_near = distances <= _NEAR * np.median(distances)
    weights = (weights_of(sample) * is_near).astype(sample.dtype)
    starts = [squares]
    if np.median(distances):  # If most targets are equal, all others would pass for outliers.
        starts.append(from_best_start(sample.changed(weights=weights), [start], _TRIMMED_STEPS))
    given = start, sample.points, y, 1.0, sample.weights
    first = Fitted(as_problem(*given, loss=StudentT(df)), [])
    options = (
        first.improved(REFINING_STEPS, kernel=fitted.family, penalty=fitted.problem.penalty)
        for fitted in starts
    )
    return min(options, key=lambda found: found.value)
