"""Positive targets that span decades, and whose noise is in proportion to their size.

With m the fit to log y, y is about eᵐ (1 + f + noise) for a small f. So the model stays one of y
itself, with eᵐ as its mean and as a factor on its kernel and its noise.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._combinators.weighting import modulate
from jaxkern._data.problem import Problem
from jaxkern._fitting.outliers import LeftOut, weights_of
from jaxkern._measurements.evaluation import gram_product
from jaxkern._model.model import Model
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import Natural, Split
from jaxkern._points.sets import Point, singleton

_FEWEST_ROWS, _LEAST_SPAN = 20, 300.0  # The span is from the 5% quantile to the 95% one.
_MOST_VARIANCE = 0.25  # Of the errors in log y. Past that they are far from normal in y.


class Level(Natural):
    """eᵐ, or 2m as the log variance of the noise, for m = offset + Σ coefficients k(points, x)."""

    _kernel: Any
    _points: Any
    _coefficients: Any
    _offset: Any
    is_log_variance: bool = eqx.field(static=True)

    def __call__(self, x: Point) -> Array:
        terms = gram_product(self._kernel, singleton(x), self._points, self._coefficients[:, None])
        m = terms[0, 0] + self._offset
        return 2 * m if self.is_log_variance else jnp.exp(m)

    def __repr__(self) -> str:
        return "twice the fit to log y" if self.is_log_variance else "exp(the fit to log y)"


def spans_decades(problem: Problem) -> bool:
    y = np.asarray(problem.targets, float)[problem.present_rows()]
    if y.ndim > 1 or len(y) < _FEWEST_ROWS or y.min() <= 0:
        return False
    return bool(np.quantile(y, 0.95) > _LEAST_SPAN * np.quantile(y, 0.05))


def in_proportion(problem: Problem, plain: Model, of_logs: Model) -> Problem | None:
    """`problem` around the model `of_logs`, if that predicts left-out rows better than `plain`."""
    rows = problem.present_rows()
    weights = weights_of(problem)[rows]

    own, others = (LeftOut.of(model).take(rows) for model in (of_logs, plain))
    cost = own.cost(weights) + np.mean(np.log(np.asarray(problem.targets)[rows]))
    if not (cost < others.cost(weights) and np.mean(own.squares) < _MOST_VARIANCE):
        return None
    parts = fixed(of_logs.kernel), of_logs.points, of_logs.coefficients, of_logs.mean
    level, twice = (Level(*parts, is_log_variance) for is_log_variance in (False, True))
    changes = {"kernel": modulate(of_logs.kernel, level), "penalty": np.asarray(of_logs.penalty)}
    return problem.changed(mean=Split(level), log_factor=Split(twice), **changes)
