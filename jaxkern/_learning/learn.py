"""Learning a kernel and a penalty by gradient, through the ridge solve."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxkern._errors import ConvergenceWarning, InputError, SolveError, warn
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.loss import Setting
from jaxkern._learning.search import search
from jaxkern._learning.start import given_penalty, start_from_data
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._regression.model import Model
from jaxkern._regression.posing import pose
from jaxkern._regression.ridge import solve
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import is_concrete
from jaxkern.objectives import negative_log_likelihood
from jaxkern.objectives._holdout import Holdout
from jaxkern.solvers._choice import choose
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


def learn(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any = None,
    *,
    objective: Callable[..., Scalar] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    progress: bool | None = None,
) -> Model:
    """Learn the kernel and the penalty, and return the `Model` at the best step.

    This is a Python loop around a compiled step, so it cannot be traced itself.

    Args:
        k: The kernel to start from. Its `jk.fixed` values stay.
        X: n points, or measurements.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: The number to start from; `None` takes it from the data, and the kernel's
            amplitude too if that is over 1,000 times off. `jk.fixed(v)` and 0 are not learned, and
            `jk.bounded` keeps it in a range.
        objective: What to minimise; by default `jk.objectives.negative_log_likelihood`.
        optimizer: Any optax optimizer. The default is L-BFGS, or Adam with a `batch_size`.
        steps: The most steps to take, of which the first evaluates the start. `None` runs to
            convergence and warns at 1,000; with a `batch_size` it is 200.
        weights: As for `ridge`.
        mean: As for `ridge`. An Equinox module is learned too.
        solver: As for `ridge`.
        batch_size: If given, each step sees this many random rows, and `history` is the objective
            on one fixed batch. The model that is returned is solved on all rows.
        key: The source of batches and of stochastic estimates.
        progress: Whether to show a bar. `None` shows it on a terminal or in a notebook.

    >>> X = np.linspace(0, 6, 30)
    >>> model = jk.learn(1.0 * jk.gaussian(0.2), X, np.sin(X), jk.fixed(0.01))
    >>> bool(model.kernel.kernel.lengthscale > 1), bool(model.history[-1] < model.history[0])
    (True, True)
    """
    if not is_concrete((k, X, y, penalty, weights, mean)):
        raise InputError("learn cannot be traced. Inside jit or grad, use ridge and jk.objectives.")
    problem = pose(k, X, y, 0.0, weights, mean)
    limit = None if steps is None else whole_number(steps, "steps")
    if batch_size is not None:
        batch_size = whole_number(batch_size, "batch_size", 1)
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be one such as optax.adam(0.05), not {optimizer!r}.")
    settled = choose(solver, problem)  # A problem that is too large is refused before learning.
    objective = objective or negative_log_likelihood
    if penalty is None:
        k, penalty = start_from_data(problem, sets_scale=objective is negative_log_likelihood)
    start = Setting(k, given_penalty(penalty, problem), vars(problem)["mean"], solver and settled)

    if isinstance(objective, Holdout):
        objective = objective._matched_to(problem.columns)
    given = {"weights": weights, "solver": solver, "key": key}
    given["mean"] = None if isinstance(mean, float) and mean == 0 else mean
    options = tuple(name for name, value in given.items() if value is not None)
    with showing_progress(progress):
        history, records = search(
            start,
            problem,
            objective,
            options,
            optimizer=optimizer,
            steps=limit,
            batch_size=batch_size,
            key=key,
        )
        model = _solve_at_best(records, problem)
    return replace(model, history=jax.device_put(np.asarray(history, problem.dtype)))


def _solve_at_best(settings: list[Setting], problem: Problem) -> Model:
    """At the very edge of what the precision allows, the final solve can round differently."""
    *earlier, best = settings
    try:
        return solve(best.applied_to(problem), best.solver)
    except SolveError:
        if not earlier:
            raise
    model = _solve_at_best(earlier[: (len(earlier) + 1) // 2], problem)
    warn(
        "The solve on all rows failed at the best step of learning, so an earlier step is "
        "returned. Bound the penalty from below with jk.bounded.",
        ConvergenceWarning,
    )
    return model
