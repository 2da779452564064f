"""One form for a weighted table, in which a weight counts repeats.

Rows in any order, repeated or given a whole weight, come out as the very same arrays. So learning
takes the same path for all of them, and not only a similar one.
"""

import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._fitting.repeats import Repeats
from jaxkern._fitting.sample import MOST_ROWS

_USUAL_MOST_COPIES = 100


def merged(problem: Problem, *, has_labels: bool = False) -> Problem:
    """Without rows of weight 0, with identical rows as one weighted row, and sorted.

    Repeats that are observations stay apart, in proportion. That takes targets from a few values:
    for any others, a large weight is far more likely a precision.
    """
    if problem.weights is not None:
        problem = problem.take(problem.present_rows())
    repeats = Repeats.of(problem.points, problem.targets, problem.weights)
    totals, copies = repeats.totals, np.ones(len(repeats.first), int)
    has_few_targets = has_labels or repeats.target.max() < len(totals) / 2
    if (
        problem.loss is not None and problem.loss.has_scale
    ):  # Its weight is a precision, not a count.
        copies = np.where(totals % 1 == 0, np.minimum(totals, _USUAL_MOST_COPIES), 1).astype(int)
    elif has_few_targets and repeats.are_observations:
        capacity = min(MOST_ROWS, _USUAL_MOST_COPIES * len(totals))
        copies = np.maximum(totals * min(1, capacity / totals.sum()), 1).astype(int)
    weights = np.repeat(totals / copies, copies)
    rows = problem.take(np.repeat(repeats.first, copies))
    return rows.changed(weights=None if np.all(weights == 1) else weights)
