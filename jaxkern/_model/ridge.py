"""Kernel ridge regression."""

import math
from typing import Any

import numpy as np

from jaxkern._data.naming import read_problem
from jaxkern._data.problem import Problem
from jaxkern._inference.solving import posterior_of
from jaxkern._kernel.base import Kernel
from jaxkern._model.growth import on_device
from jaxkern._model.model import Model
from jaxkern._parameters.stored import replace
from jaxkern._runtime.padding import to_device
from jaxkern.solvers._choice import choose, placed
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._solver import Solver, raise_if_failed
from jaxkern.solvers._vecchia.solver import as_kept


def ridge(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    loss: Any = None,
    trend: Any = None,
    errors: Any = None,
) -> Model:
    """The function f that minimises Σᵢ wᵢ (f(xᵢ) − yᵢ)² + penalty ‖f − mean‖², as a `Model`.

    Under a `loss` it minimises the sum of the losses plus ½‖f − mean‖², by Newton's method.
    It can be traced, and differentiated in the kernel, the data and the penalty.

    Args:
        k: The kernel, used as it is.
        X: n points, a data frame with no missing cells, or measurements.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: A number, or one for each row; 0 interpolates. It is scikit-learn's `alpha`, and
            the noise variance of the matching Gaussian process. `jk.varying` lets it vary with x.
        weights: One for each row, or under a matrix kernel one for each target. The noise has the
            variance `penalty / weights`, and a row of weight 0 is absent.
        mean: The prior mean: a number, one for each output, or a function of a point.
        solver: One from `jk.solvers`. `None` picks an exact one for the size.
        loss: One from `jk.losses`, or a function `loss(f, y)` of one row. `None` is squares.
        trend: Functions whose weights are not penalised: the degree of a polynomial, a function of
            a point that returns a vector, or names of columns. Names stand for an intercept and
            those columns, a category being an indicator of each level but the first.
        errors: Known standard errors of the targets, for squares. The noise of a row then has the
            variance `errors**2 + penalty / weights`.

    Raises:
        InputError: For bad input.
        SolveError: If the solve fails. When traced, it gives `report.ok == False` and NaN instead.

    >>> model = jk.ridge(jk.linear(), [1.0, 2.0], [2.0, 4.0], penalty=5.0)
    >>> round(float(model(3.0)), 4)
    3.0
    """
    problem, columns, encoding = read_problem(
        k, X, y, penalty, weights, mean, loss=loss, trend=trend, errors=errors
    )
    model = solve(problem, choose(solver, problem, columns))
    return replace(model, columns=() if encoding else columns, encoding=encoding)


def solve(problem: Problem, solver: Solver, *, is_corrected: bool = True) -> Model:
    """`ridge` for a checked problem and a configured solver, perhaps not corrected for skew."""
    model = attempt(problem, solver, is_corrected=is_corrected)
    raise_if_failed(solver, problem, model.report)
    return model


def attempt(given: Problem, solver: Solver, *, is_corrected: bool = True) -> Model:
    """`solve`, with any failure left in the model's report."""
    problem = placed(solver, given)
    # Least squares on centres needs the rows only once, so they may stream from the host.
    keeps_rows = not isinstance(solver, Nystrom) or (given.loss or given.trend) is not None
    problem = on_device(problem) if keeps_rows else problem
    posterior, outputs = posterior_of(solver, problem, is_corrected=is_corrected), given.outputs
    noise, mean, loss, trend = to_device((problem.noise, problem.mean, problem.loss, problem.trend))
    units = to_device(np.ones(math.prod(outputs), given.dtype))
    fields = problem.data if keeps_rows else None, noise, loss, trend, posterior, units, outputs
    rows = given.rows if problem.rows > given.rows else None
    return Model(problem.kernel, mean, as_kept(solver), *fields, _rows=rows)
