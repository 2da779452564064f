"""What the other rows say of each row, and how much each row says of itself."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.problem import Problem
from jaxkern._inference.evidence import LeaveOneOut, factor_of
from jaxkern._inference.laplace.evidence import cavities
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.working import Working
from jaxkern._inference.restriction import RestrictedFactor, restricted
from jaxkern._kernel.base import Scalar
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._solver import Solver


@compiled
def left_out(
    solver: Solver, problem: Problem, known: Array | None = None
) -> tuple[Float[Array, "n q"], Float[Array, "n ..."]]:
    """The mean of f at each present row given the others, and its variance or its covariance.

    For squares they are exact (Rasmussen and Williams 2006, equation 5.12). Under a loss, the
    `known` coefficients of the mode save the search for it.
    """
    if problem.loss is not None:
        f, spread, report = cavities(mode := Mode.of(solver, problem, known=known))
        return poisoned(f + mode.observations.mean, report.ok), spread
    system, own = problem.system(), LeaveOneOut.of(solver, problem)
    units = reciprocal(system.root_weights())[:, None]
    f = problem.targets.reshape(system.rows, -1) - units * own.weighted_errors()
    spread = units**2 * jnp.maximum(1 / own.inverse_diagonal - system.penalties(), 0)[:, None]
    return poisoned(f, own.report.ok), jnp.broadcast_to(spread, f.shape)


@compiled
def degrees_of_freedom(solver: Solver, problem: Problem) -> Scalar:
    """The trace of the smoother, averaged over the outputs."""
    if problem.loss is None:
        return _trace(factor_of(solver, problem))
    working = Working.at(mode := Mode.of(solver, problem))
    if not problem.loss.is_coupled:
        of_output = lambda system: _trace(restricted(mode.gram.factor(system), mode.trend))
        return working.each(of_output).mean()
    system, d = mode.gram.system, working.weights
    posterior: Any = working.posterior().prepared(mode.gram.factor, system)
    shares = d * reciprocal(d.sum(axis=1, keepdims=True))
    hessians = jax.vmap(jnp.diag)(d) - d[:, :, None] * shares[:, None, :]
    return jnp.sum(posterior.point_covariances(system, system.points) * hessians) / d.shape[1]


def _trace(factor: Factor) -> Scalar:
    is_restricted = isinstance(factor, RestrictedFactor)
    diagonal = factor.diagonals()[0] if is_restricted else factor.inverse_diagonal()  # type: ignore[attr-defined]
    return jnp.sum(jnp.where(factor.system.present(), 1 - factor.system.penalty * diagonal, 0))
