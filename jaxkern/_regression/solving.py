"""From a problem to its posterior, under any loss and trend."""

from jaxkern._points.precision import cast
from jaxkern._regression.laplace.newton import Mode
from jaxkern._regression.laplace.posterior import Working
from jaxkern._regression.trend.posterior import TrendPosterior, with_basis
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import to_device
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


def posterior_of(solver: Solver, problem: Problem) -> Posterior:
    """Solve from Python."""
    if problem.loss is None and problem.trend is None:
        return solver._posterior(problem)
    padded = solver._padded(problem)
    posterior = _posterior(solver, padded)
    return posterior if padded is problem else to_device(posterior.resized(problem.rows))


@compiled
def _posterior(solver: Solver, problem: Problem) -> Posterior:
    if problem.loss is not None:
        return Working.at(Mode.of(solver, problem, is_refined=problem.loss._is_plain)).posterior()
    trend = cast(problem.trend, problem.dtype)
    system, start = with_basis(problem.system(), trend)
    return TrendPosterior.of(solver._factor(system), trend, start)
