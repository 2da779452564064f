"""The marginal likelihood and the leave-one-out predictions under a loss, from its mode."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._data.system import System
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.working import Working
from jaxkern._inference.restriction import log_det_of_weights, restricted
from jaxkern._kernel.base import Scalar
from jaxkern._linalg.sparse_factor import map_small
from jaxkern._runtime.arithmetic import dot
from jaxkern.losses._base import Table
from jaxkern.solvers._report import Report


def negative_log_likelihood(mode: Mode) -> tuple[Scalar, Report]:
    """Σ loss + ½ aᵀK a + ½ log det(I + W K) (Rasmussen and Williams 2006, equation 3.32)."""
    observations, trend, working = mode.observations, mode.trend, Working.at(mode)

    def of_output(system: System) -> Scalar:
        factor = restricted(mode.gram.factor(system), trend)
        return factor.log_det() + factor.missed_variance()

    if not observations.loss.is_coupled:
        log_det = working.each(of_output).sum()
    else:
        (shared, log_det), sets = working.shared_precision(), observations.y.shape[1] - 1
        log_det += log_det_of_weights(shared, trend, sets) if trend else shared.log_determinant()
    norm = jnp.sum(mode.expansion.coefficients * mode.expansion.values)
    losses = observations.total(mode.f) + observations.constant()
    return losses + (norm + log_det) / 2, mode.report([])


def cavities(mode: Mode) -> tuple[Table, Array, Report]:
    """f at each row after one Newton step without that row (Rad and Maleki 2020).

    Beside it is the variance of that f, or for coupled outputs its covariance.
    """
    observations, f = mode.observations, mode.f
    if observations.loss.is_coupled:
        return _left_out_coupled(mode)
    weights = observations.resolvable(observations.step_weights(f))
    inverse_diagonal = lambda s: restricted(mode.gram.factor(s), mode.trend).inverse_diagonal()
    diagonals = Working.at(mode, weights).each(inverse_diagonal).T
    variances = (1 / diagonals - 1) / jnp.where(observations.present, weights, 1)
    return f + variances * observations.gradient(f), variances, mode.report([])


def _left_out_coupled(mode: Mode) -> tuple[Table, Array, Report]:
    working, system = Working.at(mode), mode.gram.system
    posterior: Any = working.posterior().prepared(mode.gram.factor, system)
    covariances = posterior.point_covariances(system, system.points)

    def cavity(covariance: Array, d: Array) -> Array:
        hessian = jnp.diag(d) - jnp.outer(d, d) / jnp.where(d.sum() > 0, d.sum(), 1)
        kept = jnp.eye(len(d), dtype=d.dtype) - dot(covariance, hessian)
        return jnp.linalg.solve(kept, covariance)

    spread = map_small(cavity, covariances, working.weights)
    shifts = jnp.sum(spread * mode.observations.gradient(mode.f)[:, None, :], axis=2)
    return mode.f + shifts, spread, posterior.report
