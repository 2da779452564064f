"""Smaller weights for the rows whose targets the other rows do not explain."""

from typing import Any

import numpy as np
from jaxtyping import Array

from jaxkern._parameters.stored import replace
from jaxkern._regression.evidence import LeaveOneOut
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers import Cholesky
from jaxkern.solvers._problem import Problem

_FARTHEST = 3.0  # In deviations of a row's prediction from the others.


def with_weights(problem: Problem) -> Problem:
    ones = np.ones(problem.rows, problem.dtype)
    return problem if problem.weights is not None else replace(problem, weights=ones)


def discounted(problem: Problem, given: Any, *, rounds: int = 1, units: Any = 1.0) -> Problem:
    """`problem`, in which each outlier has just enough more noise to be one no longer.

    `given` are the weights before any discount. An outlier makes its neighbours look like outliers
    too, and a second round clears them.
    """
    given, penalty = np.asarray(given, float), float(problem.penalty)
    noise = penalty / np.where(given > 0, given, 1)
    for _ in range(rounds):
        found = _left_out(Cholesky()._padded(problem))
        x, precisions = (np.asarray(a, float)[: problem.rows] for a in found)
        weights = np.where(given > 0, np.asarray(problem.weights), 1)
        squares = np.mean((x / np.where(units, units, 1)) ** 2, axis=1) / precisions**2 / weights
        variances = np.maximum(1 / precisions - penalty, 0) / weights
        # A solve that failed gives NaN, which `fmax` drops. The last solve deals with it.
        extra = np.fmax(squares / _FARTHEST**2 - variances - noise, 0)
        problem = replace(problem, weights=(given / (1 + extra / noise)).astype(problem.dtype))
    return problem


@compiled
def _left_out(problem: Problem) -> tuple[Array, Array]:
    return LeaveOneOut.of(Cholesky(), problem.system(), None)[:2]
