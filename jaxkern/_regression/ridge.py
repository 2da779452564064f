"""Kernel ridge regression."""

from typing import Any

from jaxkern._kernel.base import Kernel
from jaxkern._points.frames import column_names
from jaxkern._regression.arguments import as_problem
from jaxkern._regression.model import Model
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
) -> Model:
    """The function f that minimises Σᵢ wᵢ (f(xᵢ) − yᵢ)² + penalty ‖f − mean‖², as a `Model`.

    It can be traced, and differentiated in the kernel, the data and the penalty.

    Args:
        k: The kernel, used as it is.
        X: n points, or measurements.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: A number, or one for each row; 0 interpolates. It is scikit-learn's `alpha`, and
            the noise variance of the matching Gaussian process.
        weights: One for each row. A row of weight 0 is absent.
        mean: The prior mean: a number, one for each output, or a function of a point.
        solver: One from `jk.solvers`. `None` picks an exact one for the size.

    Raises:
        InputError: For bad input.
        SolveError: If the solve fails. When traced, it gives `report.ok == False` and NaN instead.

    >>> model = jk.ridge(jk.linear(), [1.0, 2.0], [2.0, 4.0], penalty=5.0)
    >>> round(float(model(3.0)), 4)
    3.0
    """
    problem, columns = as_problem(k, X, y, penalty, weights, mean), column_names(X)
    return solve(problem, choose(solver, problem, columns))._named(columns)


def solve(problem: Problem, solver: Solver) -> Model:
    """`ridge` for a checked problem and a configured solver."""
    problem = solver._devices.place(problem)
    posterior = solver._posterior(problem)
    raise_if_failed(solver, problem, posterior.report)
    return Model(problem, solver, posterior)
