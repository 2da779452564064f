"""From a problem to its posterior, under any loss and trend."""

from typing import Any

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._inference.laplace import skew
from jaxkern._inference.laplace.linearised import Latent
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.working import Working
from jaxkern._inference.trend import TrendPosterior, least_squares_posterior
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.iteration import when
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._posterior import Posterior, without_factors
from jaxkern.solvers._solver import Solver


def posterior_of(solver: Solver, problem: Problem, *, is_corrected: bool = True) -> Posterior:
    """Solve from Python. Where only the mode is wanted, it need not be corrected for skew."""
    if problem.loss is None:
        if problem.trend is None:
            return solver.least_squares(problem)
        return _posterior(solver, problem, None, None, 0)
    at_mode, expansion, is_skewed = _at_mode(solver, problem)
    if not (is_corrected and problem.loss.has_likelihood):
        return at_mode
    own = when(is_skewed, lambda: _corrected(solver, problem, expansion), at_mode)
    return skew.CorrectedPosterior(at_mode.report, without_factors(at_mode), own)


@compiled
def _at_mode(solver: Solver, problem: Problem) -> tuple[Posterior, Latent, Any]:
    loss: Any = problem.loss
    posterior = Working.at(mode := Mode.of(solver, problem, is_refined=loss.is_plain)).posterior()
    is_skewed = loss.has_likelihood and posterior.report.ok & skew.is_skewed(mode, posterior)
    return posterior, mode.expansion, is_skewed


@compiled
def _corrected(solver: Solver, problem: Problem, expansion: Latent) -> Posterior:
    return skew.corrected(Mode.of(solver, problem, known=expansion))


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
    def factorize(system: System) -> Factor:
        grown = kept and replace(kept, system=system).extended(start, added)
        return grown or solver.factor(system)

    trend = cast(problem.trend, problem.dtype)
    return least_squares_posterior(solver, factorize, problem.system(), trend)
