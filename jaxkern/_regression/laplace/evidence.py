"""The marginal likelihood and the leave-one-out predictions under a loss, from its mode."""

import math

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxkern._kernel.base import Scalar
from jaxkern._linalg.sparse_factor import map_small
from jaxkern._points.sets import take
from jaxkern._regression.laplace.newton import Mode
from jaxkern._regression.laplace.posterior import Laplace, Working
from jaxkern._regression.trend.anchoring import Anchored
from jaxkern._regression.trend.posterior import Restriction, log_det_of_weights
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern.losses._base import Table
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._problem import System
from jaxkern.solvers._report import Report

_NUMBERS_PER_BLOCK = 2**24


def negative_log_likelihood(mode: Mode, key: PRNGKeyArray | None) -> tuple[Scalar, Report]:
    """Σ loss + ½ aᵀK a + ½ log det(I + W K) (Rasmussen and Williams 2006, equation 3.32)."""
    seen, trend, working = mode.observations, mode.trend, Working.at(mode)

    def of_factor(factor: Factor) -> Scalar:
        value = factor.log_det(key) + factor.missed_variance()
        if trend is None:
            return value
        return value + Restriction.of(factor, mode.basis).log_det(trend)

    if seen.loss._is_coupled:
        (shared, apart), sets = working.shared_precision(key), seen.y.shape[1] - 1
        log_det = (
            shared.log_determinant() if trend is None else log_det_of_weights(shared, trend, sets)
        )
        log_det += apart
    else:
        log_det = working.each(lambda system: of_factor(mode.gram.factor(system))).sum()
    norm = jnp.sum(mode.expansion.coefficients * mode.expansion.values)
    return seen.total(mode.f) + seen.constant() + (norm + log_det) / 2, mode.report([])


def left_out(mode: Mode) -> tuple[Table, Report]:
    """f at each row after one Newton step without that row (Rad and Maleki 2020)."""
    seen, f = mode.observations, mode.f
    if seen.loss._is_coupled:
        return _left_out_coupled(mode)
    # A row's variance is read from how far its diagonal is from 1, which a tiny weight would lose.
    least = math.sqrt(jnp.finfo(f.dtype).eps) / seen.prior_variance
    weights = jnp.where(seen.present, jnp.maximum(seen.step_weights(f), least), 0)

    def inverse_diagonal(system: System) -> Array:
        diagonal = (factor := mode.gram.factor(system)).inverse_diagonal()
        if mode.trend is None:
            return diagonal
        return diagonal - Restriction.of(factor, mode.basis).inverse_diagonal()

    diagonals = Working.at(mode, weights).each(inverse_diagonal).T
    variances = (1 / diagonals - 1) / jnp.where(seen.present, weights, 1)
    return f + variances * seen.gradient(f), mode.report([])


def _left_out_coupled(mode: Mode) -> tuple[Table, Report]:
    working, system = Working.at(mode), mode.gram.system
    factors = working.listed(mode.gram.factor)
    parts = tuple(factor.posterior() for factor in factors)
    coupling = working.coupled(factors)
    posterior = Laplace(parts[0].points, None, parts[0].report, parts, coupling)
    k = system.kernel.kernel if isinstance(system.kernel, Anchored) else system.kernel
    posterior = posterior.prepared(mode.gram.solver, k)
    blocks = lambda rows: posterior.point_covariances(k, take(system.points, rows))
    covariances = map_blocks(blocks, system.rows, _NUMBERS_PER_BLOCK // posterior.numbers_per_query)

    def shift(covariance: Array, d: Array, gradient: Array) -> Array:
        hessian = jnp.diag(d) - jnp.outer(d, d) / jnp.where(d.sum() > 0, d.sum(), 1)
        kept = jnp.eye(len(d), dtype=d.dtype) - dot(covariance, hessian)
        return jnp.linalg.solve(kept, dot(covariance, gradient))

    shifts = map_small(shift, covariances, working.weights, mode.observations.gradient(mode.f))
    return mode.f + shifts, mode.report([part.report for part in parts])
