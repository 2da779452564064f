"""The objectives that need only the training data."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._regression.posing import pose
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.randomness import or_default
from jaxkern.solvers._choice import choose
from jaxkern.solvers._diagnosis import raise_if_failed
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import Report

_Score: TypeAlias = Callable[[Solver, System, PRNGKeyArray], tuple[Scalar, Report]]


def negative_log_likelihood(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
) -> Scalar:
    """½ yᵀA⁻¹y + ½ log det A + (n/2) log 2π, with A = K + diag(penalty / weights).

    It is summed over rows and outputs. Of the objectives only this one fixes the overall scale of
    the kernel, and so calibrates `variance`.

    >>> round(float(jk.objectives.negative_log_likelihood(jk.gaussian(), [0.0], [0.0], 0.0)), 4)
    0.9189
    """
    return _evaluate(_likelihood, pose(k, X, y, penalty, weights, mean), solver, key)


def leave_one_out(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
) -> Scalar:
    """The mean of wᵢ eᵢ² over rows and outputs, where eᵢ is the error at row i of a fit without it.

    >>> round(float(jk.objectives.leave_one_out(jk.constant(), [0, 1], [2.0, 2.0], 1.0)), 4)
    1.0
    """
    return _evaluate(_leave_one_out, pose(k, X, y, penalty, weights, mean), solver, key)


def generalized_cv(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
) -> Scalar:
    """n Σ wᵢ rᵢ² / tr(I − H)², for the residuals r and hat matrix H, averaged over outputs.

    It is `leave_one_out` with every row given the average leverage.

    >>> round(float(jk.objectives.generalized_cv(jk.constant(), [0, 1], [2.0, 2.0], 1.0)), 4)
    1.0
    """
    return _evaluate(_generalized_cv, pose(k, X, y, penalty, weights, mean), solver, key)


def _evaluate(score: _Score, problem: Problem, solver: Solver | None, key: Any) -> Scalar:
    solver = choose(solver, problem)
    value, report = _score(score, solver, problem, key)
    raise_if_failed(solver, problem, report)
    return value


@compiled
def _score(score: _Score, solver: Solver, problem: Problem, key: Any) -> tuple[Scalar, Report]:
    value, report = score(solver, problem.system(), or_default(key))
    return poisoned(value, report.ok), report


def _likelihood(solver: Solver, system: System, key: PRNGKeyArray) -> tuple[Scalar, Report]:
    return solver._negative_log_likelihood(system, key)


def _leave_one_out(solver: Solver, system: System, key: PRNGKeyArray) -> tuple[Scalar, Report]:
    b, inverse_diagonal, report = solver._leave_one_out(system)
    return _mean_square(b / inverse_diagonal[:, None], system), report


def _generalized_cv(solver: Solver, system: System, key: PRNGKeyArray) -> tuple[Scalar, Report]:
    b, inverse_diagonal, report = solver._leave_one_out(system)
    # A factor common to all penalties cancels, which also gives the limit at a penalty of 0.
    shifts = system.shifts(0.0)
    shares = jnp.where(shifts.any(), shifts, system.present().astype(system.dtype))
    shares = shares / jax.lax.stop_gradient(shares.max())
    freedom = jnp.sum(shares * inverse_diagonal) / system.rows_present()
    return _mean_square(shares[:, None] * b / freedom, system), report


def _mean_square(errors: Array, system: System) -> Scalar:
    return jnp.sum(errors**2) / (system.rows_present() * errors.shape[1])
