"""What the error of each row, when it is left out, says about outliers and error bars."""

from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Array

from jaxkern._data.noise import Noise
from jaxkern._data.problem import Problem
from jaxkern._fitting.units import as_table, is_wild
from jaxkern._inference.evidence import LeaveOneOut
from jaxkern._model.model import Model, solved_of
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers import Cholesky

MOST_ROWS, _ROWS_BESIDE = 5000, 2000  # Screening takes two inverses of the Gram matrix.
# In deviations of a row's prediction from the others.
_FARTHEST = 3.0
_MOST_COUNTED = 4.0  # So one gross outlier does not widen the intervals of all rows.


class LeftOut(NamedTuple):
    """The squared error of each row given the others, the variance of f there, and its penalty."""

    squares: np.ndarray
    variances: np.ndarray
    penalties: np.ndarray

    @classmethod
    def of(cls, model: Model) -> "LeftOut":
        """From the factor that a model under `Cholesky` keeps, so nothing has to be compiled."""
        problem, _, posterior, units, _ = solved_of(model)
        exact: Any = posterior
        upper = np.asarray(exact.factor.triangle.upper, float)
        precisions = np.sum(np.triu(scipy.linalg.lapack.dtrtri(upper)[0]) ** 2, axis=1)
        weights = weights_of(problem)
        x = np.asarray(exact.coefficients) / np.sqrt(np.where(weights > 0, weights, 1))[:, None]
        return cls._from_solution(problem, x, precisions, np.asarray(units))

    @classmethod
    def _from_solution(cls, problem: Problem, x: Any, precisions: Any, units: Any) -> "LeftOut":
        given = weights_of(problem)
        weights = np.where(given > 0, given, 1)
        squares = np.mean((x / np.where(units, units, 1)) ** 2, axis=1) / precisions**2 / weights
        penalties = problem.penalty
        if problem.noise.log_factor is not None:
            penalties = compiled(Noise.at)(problem.noise, problem.points, problem.dtype)
        penalties = np.asarray(penalties, float)
        return cls(
            squares, np.maximum(1 / precisions - penalties, 0) / weights, penalties + 0 * weights
        )

    def cost(self, weights: np.ndarray) -> float:
        """The mean negative log density, less a constant, of rows that had these weights."""
        total = self.variances + self.penalties / weights
        return np.mean(np.minimum(self.squares / total, _MOST_COUNTED**2) + np.log(total)) / 2

    def take(self, rows: np.ndarray) -> "LeftOut":
        return LeftOut(*(field[rows] for field in self))


def weights_of(problem: Problem) -> np.ndarray:
    """On the host, in float64, and 1 for each row if there are none."""
    return np.asarray(with_weights(problem).weights, float)


def with_weights(problem: Problem) -> Problem:
    ones = np.ones(problem.rows, problem.dtype)
    return problem if problem.weights is not None else problem.changed(weights=ones)


def screened(problem: Problem, units: Any, is_routine: bool) -> tuple[Problem, Any]:
    """`problem` with its outliers discounted, if that is routine or a target is wild."""
    rows = problem.present_rows()
    wild = rows[is_wild(as_table(problem.targets)[rows])]
    given = with_weights(problem)
    if problem.rows <= MOST_ROWS and (is_routine or len(wild)):
        return _without_outliers(given, units)
    if len(wild):  # Too many rows for that, so the wild ones are judged beside a sample.
        weights, generator = np.array(given.weights), np.random.default_rng(0)
        for some in np.array_split(wild, len(wild) // _ROWS_BESIDE + 1):
            others = generator.permutation(np.setdiff1d(rows, wild))[:_ROWS_BESIDE]
            part = given.take(np.r_[some, others])
            part = discounted(part, part.weights, rounds=2, units=units)
            weights[some] = part.weights[: len(some)]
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
        squares, variances, _ = _errors(problem, units)
        # A solve that failed gives NaN, which `fmax` drops. The last solve deals with it.
        extra = np.fmax(squares / _FARTHEST**2 - variances - noise, 0)
        problem = problem.changed(weights=(given / (1 + extra / noise)).astype(problem.dtype))
    return problem


def _without_outliers(problem: Problem, units: np.ndarray) -> tuple[Problem, np.ndarray]:
    """`problem` with its outliers discounted, and the `units` under which its intervals cover."""
    given, factors = problem.weights, np.ones(1, problem.dtype)
    if problem.noise.log_factor is not None:  # Here it counts as weights.
        factors = np.asarray(compiled(Noise.factors)(problem.noise, problem.points, problem.dtype))
    even = problem.changed(weights=(given := np.asarray(given) / factors), log_factor=None)
    even = discounted(even, given, rounds=2, units=units)
    return problem.changed(weights=even.weights * factors), units * widening(even, given, units)


def widening(problem: Problem, given: Any, units: Any) -> float:
    """The factor on the deviations of a discounted problem that makes them match its errors.

    The discount takes the outliers out of the noise, but new rows have outliers too.
    """
    is_present = (given := np.asarray(given, float)) > 0
    squares, variances, _ = _errors(problem, units).take(is_present)
    ratios = squares / (variances + float(problem.penalty) / given[is_present])
    return float(np.sqrt(np.fmax(np.mean(np.minimum(ratios, _MOST_COUNTED**2)), 1)))


def _errors(problem: Problem, units: Any) -> LeftOut:
    x, precisions = (np.asarray(a, float)[: problem.rows] for a in _left_out(problem.padded()))
    return LeftOut._from_solution(problem, x, precisions, units)


@compiled
def _left_out(problem: Problem) -> tuple[Array, Array]:
    return LeaveOneOut.of(Cholesky(), problem)[:2]
