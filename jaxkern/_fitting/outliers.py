"""What the error of each row, when it is left out, says about outliers and error bars."""

from typing import Any

import numpy as np
from jaxtyping import Array

from jaxkern._data.problem import Problem
from jaxkern._fitting.units import as_table, is_wild
from jaxkern._inference.evidence import LeaveOneOut
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers import Cholesky

_MOST_ROWS, _ROWS_BESIDE = 5000, 2000  # Screening takes two inverses of the Gram matrix.
# In deviations of a row's prediction from the others.
_FARTHEST = 3.0
_MOST_COUNTED = 4.0  # So one gross outlier does not widen the intervals of all rows.


def with_weights(problem: Problem) -> Problem:
    ones = np.ones(problem.rows, problem.dtype)
    return problem if problem.weights is not None else problem.changed(weights=ones)


def screened(problem: Problem, units: Any, is_routine: bool) -> tuple[Problem, Any]:
    """`problem` with its outliers discounted, if that is routine or a target is wild."""
    rows = problem.present_rows()
    wild = rows[is_wild(as_table(problem.targets)[rows])]
    given = with_weights(problem)
    if problem.rows <= _MOST_ROWS and (is_routine or len(wild)):
        problem = discounted(given, given.weights, rounds=2, units=units)
        return problem, units * widening(problem, given.weights, units)
    if len(wild):  # Too many rows for that, so the wild ones are judged beside a sample.
        weights, generator = np.array(given.weights), np.random.default_rng(0)
        for some in np.array_split(wild, len(wild) // _ROWS_BESIDE + 1):
            others = generator.permutation(np.setdiff1d(rows, wild))[:_ROWS_BESIDE]
            part = given.take(np.r_[some, others])
            weights[some] = discounted(part, part.weights, rounds=2, units=units).weights[
                : len(some)
            ]
        problem = given.changed(weights=weights)
    return problem, units


def discounted(problem: Problem, given: Any, *, rounds: int = 1, units: Any = 1.0) -> Problem:
    """`problem`, in which each outlier has just enough more noise to be one no longer.

    `given` are the weights before any discount. An outlier makes its neighbours look like outliers
    too, and a second round clears them.
    """
    given = np.asarray(given, float)
    noise = float(problem.penalty) / np.where(given > 0, given, 1)
    for _ in range(rounds):
        squares, variances = _errors(problem, units)
        # A solve that failed gives NaN, which `fmax` drops. The last solve deals with it.
        extra = np.fmax(squares / _FARTHEST**2 - variances - noise, 0)
        problem = problem.changed(weights=(given / (1 + extra / noise)).astype(problem.dtype))
    return problem


def widening(problem: Problem, given: Any, units: Any) -> float:
    """The factor on the deviations of a discounted problem that makes them match its errors.

    The discount takes the outliers out of the noise, but new rows have outliers too.
    """
    is_present = (given := np.asarray(given, float)) > 0
    squares, variances = (a[is_present] for a in _errors(problem, units))
    ratios = squares / (variances + float(problem.penalty) / given[is_present])
    return float(np.sqrt(np.fmax(np.mean(np.minimum(ratios, _MOST_COUNTED**2)), 1)))


def _errors(problem: Problem, units: Any) -> tuple[np.ndarray, np.ndarray]:
    """The squared error of each row given the others, and the variance of f there."""
    found = _left_out(problem.padded())
    x, precisions = (np.asarray(a, float)[: problem.rows] for a in found)
    weights = np.where(np.asarray(problem.weights) > 0, np.asarray(problem.weights), 1)
    squares = np.mean((x / np.where(units, units, 1)) ** 2, axis=1) / precisions**2 / weights
    return squares, np.maximum(1 / precisions - float(problem.penalty), 0) / weights


@compiled
def _left_out(problem: Problem) -> tuple[Array, Array]:
    return LeaveOneOut.of(Cholesky(), problem)[:2]
