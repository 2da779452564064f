"""Kernel ridge regression."""

from typing import Any

from jaxkern._kernel.base import Kernel
from jaxkern._points.frames import column_names
from jaxkern._regression.arguments import as_problem
from jaxkern._regression.model import Model
from jaxkern._regression.solving import posterior_of
from jaxkern.solvers._choice import choose
from jaxkern.solvers._diagnosis import raise_if_failed
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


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
) -> Model:
    """The function f that minimises Σᵢ wᵢ (f(xᵢ) − yᵢ)² + penalty ‖f − mean‖², as a `Model`.

    Under a `loss` it minimises the sum of the losses plus ½‖f − mean‖², by Newton's method.
    It can be traced, and differentiated in the kernel, the data and the penalty.

    Args:
        k: The kernel, used as it is.
        X: n points, or measurements.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: A number, or one for each row; 0 interpolates. It is scikit-learn's `alpha`, and
            the noise variance of the matching Gaussian process.
        weights: One for each row, or under a matrix kernel one for each target. The noise has the
            variance `penalty / weights`, and a row of weight 0 is absent.
        mean: The prior mean: a number, one for each output, or a function of a point.
        solver: One from `jk.solvers`. `None` picks an exact one for the size.
        loss: One from `jk.losses`, or a function `loss(f, y)` of one row. `None` is squares.
        trend: Functions whose weights are not penalised: the degree of a polynomial, or a function
            of a point that returns a vector.

    Raises:
        InputError: For bad input.
        SolveError: If the solve fails. When traced, it gives `report.ok == False` and NaN instead.

    >>> model = jk.ridge(jk.linear(), [1.0, 2.0], [2.0, 4.0], penalty=5.0)
    >>> round(float(model(3.0)), 4)
    3.0
    """
    problem = as_problem(k, X, y, penalty, weights, mean, loss=loss, trend=trend)
    columns = column_names(X)
    return solve(problem, choose(solver, problem, columns))._named(columns)


def solve(problem: Problem, solver: Solver) -> Model:
    """`ridge` for a checked problem and a configured solver."""
    problem = solver._devices.place(problem)
    posterior = posterior_of(solver, problem)
    raise_if_failed(solver, problem, posterior.report)
    return Model(problem, solver, solver._with_concrete_rows(posterior, problem))
