"""From a problem to its posterior, under any loss and trend."""

from typing import Any

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.working import Working
from jaxkern._inference.trend import TrendPosterior, least_squares_posterior
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._solver import Solver


def posterior_of(solver: Solver, problem: Problem) -> Posterior:
    """Solve from Python."""
    is_plain = problem.loss is None and problem.trend is None
    return solver.least_squares(problem) if is_plain else _posterior(solver, problem, None, None, 0)


def extended(solver: Solver, problem: Problem, old: Posterior, start: Any, added: int) -> Posterior:
    """The posterior once `added` rows from `start` on have joined those of the `old` one."""
    kept = old.inner.factor if isinstance(old, TrendPosterior) else old.factor
    if kept is None:
        return posterior_of(solver, problem)
    return _posterior(solver, problem, kept, start, added)


@compiled
def _posterior(
    solver: Solver, problem: Problem, kept: Factor | None, start: Any, added: int
) -> Posterior:
    if problem.loss is not None:
        return Working.at(Mode.of(solver, problem, is_refined=problem.loss.is_plain)).posterior()

    def factorize(system: System) -> Factor:
        grown = kept and replace(kept, system=system).extended(start, added)
        return grown or solver.factor(system)

    trend = cast(problem.trend, problem.dtype)
    return least_squares_posterior(solver, factorize, problem.system(), trend)
