"""Regression with no choices to make."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._errors import ConvergenceWarning, InputError, SolveError, warn
from jaxkern._fitting.kernel_choice import choose_kernel
from jaxkern._kernel.algebra import constant
from jaxkern._parameters.stored import Split, replace
from jaxkern._regression.model import Model
from jaxkern._regression.posing import per_row, pose
from jaxkern._regression.ridge import solve
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._choice import is_dense_comfortable
from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._nystrom import Nystrom
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver

_MOST_EXACT_ROWS = {"cpu": 70_000, "accelerator": 1_000_000}
_CENTRES = {"cpu": 4000, "accelerator": 10_000}
_TOLERANCE, _MAX_STEPS = 1e-3, 200
_PENALTY_RAISES = 4


def fit(X: Any, y: Any, *, key: PRNGKeyArray | None = None, progress: bool | None = None) -> Model:
    """Choose a kernel, learn it and solve. The units of `X` and `y` make no difference.

    The kernel is a Gaussian plus a Matérn 3/2, learned on at most 2,000 rows. The lengthscales of
    the columns differ only as far as the data support. The solve is exact up to 70,000 rows, or a
    million on an accelerator; past that `report.exact` is false.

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
        return fit_posed(pose(constant(), X, y, 0.0), key)


def fit_posed(
    problem: Problem, key: PRNGKeyArray | None, solver: Solver | None = None, penalty: Any = None
) -> Model:
    """`fit` to the weighted rows of `problem`. A `solver` or `penalty` replaces its own choice."""
    solver = _solver_for(problem, key) if solver is None else solver
    choice = choose_kernel(problem, key, is_exact=not isinstance(solver, Nystrom))
    problem = replace(problem, kernel=choice.kernel, mean=Split(average_target(problem)))
    if penalty is None:
        model = _solve(problem, choice.penalty, solver)
    else:
        model = solve(replace(problem, penalty=per_row(penalty, "penalty", problem.rows)), solver)
    history, units = (
        jnp.asarray(np.asarray(a, problem.dtype)) for a in (choice.history, choice.units)
    )
    return replace(model, history=history, _units=units)


def average_target(problem: Problem) -> np.ndarray:
    targets = np.asarray(problem.targets)
    if problem.weights is None:
        return np.asarray(np.mean(targets, axis=0, dtype=float))
    return np.asarray(np.average(targets, axis=0, weights=np.asarray(problem.weights, float)))


def _solver_for(problem: Problem, key: PRNGKeyArray | None) -> Solver:
    device = "cpu" if jax.default_backend() == "cpu" else "accelerator"
    if is_dense_comfortable(problem):
        return Cholesky()
    if problem.rows <= _MOST_EXACT_ROWS[device]:
        return ConjugateGradient(tolerance=_TOLERANCE, max_steps=_MAX_STEPS)
    return Nystrom(_CENTRES[device], key=key)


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
