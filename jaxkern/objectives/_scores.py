"""The objectives on a checked problem and a configured solver, which is how `learn` calls them."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._inference.evidence import LeaveOneOut, Likelihood, factor_of, require_leave_one_out
from jaxkern._inference.laplace import evidence as laplace
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.observations import Observations
from jaxkern._kernel.base import Scalar
from jaxkern._parameters.stored import replace
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.randomness import or_default
from jaxkern.solvers._choice import placed
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver, raise_if_failed

Score: TypeAlias = Callable[[Solver, Problem], Scalar]


def _score(formula: Callable[[Solver, Problem], tuple[Scalar, Report]]) -> Score:
    """Compile `formula`. A failure raises if the values are concrete, and is NaN if not."""

    @compiled
    def evaluate(solver: Solver, problem: Problem) -> tuple[Scalar, Report]:
        value, report = formula(solver, problem)
        return poisoned(value, report.ok), report.fail_unless(jnp.isfinite(value))

    @functools.wraps(formula)
    def score(solver: Solver, problem: Problem) -> Scalar:
        value, report = evaluate(solver, placed(solver, problem))
        raise_if_failed(solver, problem, report, is_objective=True)
        return value

    return score


@_score
def negative_log_likelihood(solver: Solver, problem: Problem) -> tuple[Scalar, Report]:
    if problem.loss is not None:
        problem.loss.require_likelihood("negative_log_likelihood", "Use leave_one_out or holdout.")
        return laplace.negative_log_likelihood(Mode.of(solver, problem))
    misfit, complexity, report = Likelihood.of(factor_of(solver, problem))
    return (misfit + complexity) / 2, report


@_score
def leave_one_out(solver: Solver, problem: Problem) -> tuple[Scalar, Report]:
    if problem.loss is not None:
        require_leave_one_out(solver)
        f, _, report = laplace.cavities(mode := Mode.of(solver, problem))
        return mode.observations.score(f), report
    left_out = LeaveOneOut.of(solver, problem)
    return _mean_square(left_out.weighted_errors(), problem.system()), left_out.report


@_score
def generalized_cv(solver: Solver, problem: Problem) -> tuple[Scalar, Report]:
    if problem.loss is not None:
        raise InputError(f"generalized_cv is for squares, not {problem.loss}. Use leave_one_out.")
    (x, inverse_diagonal, report), system = LeaveOneOut.of(solver, problem), problem.system()
    # A factor common to all penalties cancels, which also gives the limit at a penalty of 0.
    penalties = system.penalties(0.0)
    ratios = jnp.where(penalties.any(), penalties, system.present().astype(system.dtype))
    ratios = ratios / jax.lax.stop_gradient(ratios.max())
    freedom = jnp.sum(ratios * inverse_diagonal) / system.rows_present()
    return _mean_square(ratios[:, None] * x / freedom, system), report


@_score
def held_out_fifth(solver: Solver, problem: Problem) -> tuple[Scalar, Report]:
    """The mean loss on a random fifth of the rows, of a fit to the rest."""
    system = problem.system()
    ranks = jnp.argsort(
        jax.random.uniform(or_default(problem.key), (system.rows,)) + ~system.present()
    )
    is_held = jnp.zeros(system.rows, bool).at[ranks[2::5]].set(True)
    weights = system.root_weights() ** 2
    mode = Mode.of(solver, problem.changed(weights=jnp.where(is_held, 0, weights)))
    held = replace(system, weights=jnp.where(is_held, weights, 0))
    return Observations.of(problem, held, solver).score(mode.f), mode.report([])


def _mean_square(errors: Array, system: System) -> Scalar:
    return jnp.sum(errors**2) / (system.rows_present() * errors.shape[1])


def is_built_in(score: Score) -> bool:
    return score in (negative_log_likelihood, leave_one_out, generalized_cv, held_out_fifth)
