"""Regression with no choices to make."""

import math
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._errors import ConvergenceWarning, InputError, SolveError, warn
from jaxkern._fitting.kernel_choice import choose_kernel
from jaxkern._kernel.algebra import constant
from jaxkern._parameters.stored import Split, replace
from jaxkern._points.frames import column_names
from jaxkern._regression.arguments import as_problem, per_row
from jaxkern._regression.history import History
from jaxkern._regression.model import Model
from jaxkern._regression.ridge import solve
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import is_concrete
from jaxkern.losses import squared
from jaxkern.solvers import Cholesky, ConjugateGradient, Nystrom
from jaxkern.solvers._choice import choose, is_dense_affordable
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver

# A CPU takes minutes at these sizes. An accelerator goes further, as far as its memory allows.
_CPU_EXACT_ROWS, _CPU_CENTRES = 70_000, 4000
_MOST_EXACT_ROWS, _MOST_CENTRES = 1_000_000, 10_000
_NUMBERS_PER_EXACT_ROW = 6000  # With less memory than this, the preconditioner has to shrink.
_TOLERANCE, _MAX_STEPS = 1e-3, 200  # A smaller residual is lost in the noise of real data.
_PENALTY_RAISES = 4


def fit(X: Any, y: Any, *, key: PRNGKeyArray | None = None, progress: bool | None = None) -> Model:
    """Choose a kernel, learn it and solve. The units of `X` and `y` make no difference.

    The kernel is a Gaussian plus a Matérn 3/2, learned on at most 2,000 rows. The lengthscales of
    the columns differ only as far as the data support. The solve is exact up to 70,000 rows, or up
    to a million on an accelerator; past that `report.exact` is false.

    Args:
        X: n points made of numbers: an array, a data frame, or a tuple or dict of them.
        y: Targets, of shape `(n,)` or `(n, outputs)`. Each output's variance is in its own units.
        key: The source of the rows that a large problem learns from.
        progress: Whether to show bars. `None` shows them on a terminal or in a notebook.

    >>> X = np.linspace(0, 6000, 30)
    >>> round(float(jk.fit(X, 50 * np.sin(X / 1000))(1571.0)))
    50
    """
    if not is_concrete((X, y)):
        raise InputError("fit cannot be traced. Inside jit or grad, use ridge and jk.objectives.")
    with showing_progress(progress):
        return fit_problem(as_problem(constant(), X, y, 0.0), key)._named(column_names(X))


def fit_problem(
    problem: Problem, key: PRNGKeyArray | None, solver: Solver | None = None, penalty: Any = None
) -> Model:
    """`fit` to the weighted rows of `problem`. A `solver` or `penalty` replaces its own choice.

    Any centres of the solver are in the order of the problem's columns.
    """
    solver = _solver_for(problem, key) if solver is None else solver
    choice = choose_kernel(problem, key, is_exact=not isinstance(solver, Nystrom))
    problem = replace(problem, kernel=choice.kernel, mean=Split(average_target(problem)))
    solver = choose(solver, problem)
    if penalty is None:
        model = _solve(problem, choice.penalty, solver)
    else:
        model = solve(replace(problem, penalty=per_row(penalty, "penalty", problem.rows)), solver)
    history, units = History.of(choice.history, problem.dtype), choice.units.astype(problem.dtype)
    return replace(model, _history=history, _units=to_device(units))


def with_average_mean(problem: Problem) -> Problem:
    """`problem` with the constant mean that suits its targets."""
    average = average_target(problem)
    return replace(problem, mean=Split((problem.loss or squared())._level(average, problem.rows)))


def average_target(problem: Problem) -> np.ndarray:
    targets = np.asarray(problem.targets)
    if problem.weights is None:
        return np.asarray(np.mean(targets, axis=0, dtype=float))
    return np.asarray(np.average(targets, axis=0, weights=np.asarray(problem.weights, float)))


def _solver_for(problem: Problem, key: PRNGKeyArray | None) -> Solver:
    if is_dense_affordable(problem):
        return Cholesky()
    device, rows, centres = device_in_use(problem), _CPU_EXACT_ROWS, _CPU_CENTRES
    if device.is_accelerator:
        numbers = int(device.budget) // problem.dtype.itemsize
        rows = max(rows, min(_MOST_EXACT_ROWS, numbers // _NUMBERS_PER_EXACT_ROW))
        centres = max(centres, min(_MOST_CENTRES, math.isqrt(numbers // 8)))
    if problem.rows <= rows:
        return ConjugateGradient(tolerance=_TOLERANCE, max_steps=_MAX_STEPS)
    return Nystrom(centres, key=key)


def _solve(problem: Problem, penalty: float, solver: Solver, raises: int = 0) -> Model:
    """All rows may need a larger penalty than the sample did."""
    try:
        model = solve(replace(problem, penalty=np.asarray(penalty * 10**raises)), solver)
    except SolveError:
        if raises == _PENALTY_RAISES:
            raise
        return _solve(problem, penalty, solver, raises + 1)
    if raises:
        warn(
            f"The solve failed at the learned penalty, so fit used {10**raises} times that. "
            "Float64, or jk.ridge with model.kernel and more steps, may fit more closely.",
            ConvergenceWarning,
        )
    return model
