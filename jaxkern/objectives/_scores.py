"""The objectives on a checked problem and a configured solver, which is how `learn` calls them."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxkern._kernel.base import Scalar
from jaxkern._regression.evidence import LeaveOneOut, Likelihood
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern.solvers._diagnosis import raise_if_failed
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report

Key: TypeAlias = PRNGKeyArray | None
Score: TypeAlias = Callable[[Solver, Problem, Key], Scalar]


def _score(formula: Callable[[Solver, System, Key], tuple[Scalar, Report]]) -> Score:
    """Compile `formula`. A failure raises if the values are concrete, and is NaN if not."""

    @compiled
    def evaluate(solver: Solver, problem: Problem, key: Key) -> tuple[Scalar, Report]:
        value, report = formula(solver, problem.system(), key)
        return poisoned(value, report.ok), report._requiring(jnp.isfinite(value))

    @functools.wraps(formula)
    def score(solver: Solver, problem: Problem, key: Key) -> Scalar:
        value, report = evaluate(solver, solver._devices.place(solver._padded(problem)), key)
        raise_if_failed(solver, problem, report, is_objective=True)
        return value

    return score


@_score
def negative_log_likelihood(solver: Solver, system: System, key: Key) -> tuple[Scalar, Report]:
    misfit, complexity, report = Likelihood.of(solver, system, key)
    return (misfit + complexity) / 2, report


@_score
def leave_one_out(solver: Solver, system: System, key: Key) -> tuple[Scalar, Report]:
    left_out = LeaveOneOut.of(solver, system)
    return _mean_square(left_out.weighted_errors(), system), left_out.report


@_score
def generalized_cv(solver: Solver, system: System, key: Key) -> tuple[Scalar, Report]:
    x, inverse_diagonal, report = LeaveOneOut.of(solver, system)
    # A factor common to all penalties cancels, which also gives the limit at a penalty of 0.
    penalties = system.penalties(0.0)
    ratios = jnp.where(penalties.any(), penalties, system.present().astype(system.dtype))
    ratios = ratios / jax.lax.stop_gradient(ratios.max())
    freedom = jnp.sum(ratios * inverse_diagonal) / system.rows_present()
    return _mean_square(ratios[:, None] * x / freedom, system), report


def _mean_square(errors: Array, system: System) -> Scalar:
    return jnp.sum(errors**2) / (system.rows_present() * errors.shape[1])
