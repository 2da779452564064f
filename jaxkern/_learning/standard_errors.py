"""The uncertainty of the parameters and of the trend, from the curvature of the likelihood."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._data.problem import Problem
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.working import Working
from jaxkern._inference.trend import TrendPosterior
from jaxkern._learning.objective import Objective, Position, Setting
from jaxkern._linalg.cholesky import Triangle
from jaxkern._parameters.parameter import is_parameter
from jaxkern._parameters.paths import parameters
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers._solver import Solver

_FLAT = 0.01  # With less curvature, the standard error of a logarithm is over 10.


def named_values(setting: Setting) -> dict[str, Array]:
    """All parameters in natural units, by path. A mean that is a bare number is none."""
    mean = None if isinstance(setting.mean.whole, jax.Array | np.ndarray) else setting.mean
    parts = {"penalty": setting.penalty, "noise": setting.log_factor}
    parts |= {"loss": setting.loss, "mean": mean}
    return parameters(setting.kernel) | {
        prefix + path.removeprefix("[0]"): value
        for prefix, part in parts.items()
        for path, value in parameters([part]).items()
    }


def standard_errors(objective: Objective) -> tuple[dict[str, np.ndarray], float]:
    """By the inverse Hessian and the delta method, and what Newton's method would still gain.

    That of a parameter which moves along a flat direction is infinite, and of a fixed one 0.
    """
    values, position = named_values(objective.start), objective.position(objective.start)
    if not len(position):
        return {name: np.zeros(value.shape) for name, value in values.items()}, 0.0
    each = [
        _derivatives(objective, position, e) for e in np.eye(len(position), dtype=position.dtype)
    ]
    slopes, hessian, changes = jax.tree.map(lambda *rows: np.array(rows, float), *each)
    if not np.isfinite(hessian).all():
        return {}, 0.0
    # Only a logarithm has a unit. Any other is scaled so that just rounding makes it flat.
    with np.errstate(divide="ignore"):
        scales = np.finfo(objective.rows.dtype).eps ** -0.2 / np.sqrt(np.abs(np.diagonal(hessian)))
    scales = np.where(_are_logarithms(objective) | np.isinf(scales), np.minimum(scales, 1), scales)
    curvatures, axes = np.linalg.eigh(np.outer(scales, scales) * (hessian + hessian.T) / 2)
    root, is_flat = (
        scales[:, None] * axes / np.sqrt(np.maximum(curvatures, _FLAT)),
        curvatures < _FLAT,
    )

    def error(change: np.ndarray) -> np.ndarray:
        squares = np.tensordot(root.T, change, 1) ** 2
        curved, flat = squares[~is_flat].sum(axis=0), squares[is_flat].sum(axis=0)
        return np.where(flat > curved, np.inf, np.sqrt(curved))

    gain = np.sum((slopes[0] @ root) ** 2) / 2
    return {name: error(changes[name]) for name in values}, float(gain)


@compiled
def _derivatives(objective: Objective, position: Position, direction: Position) -> tuple[Any, ...]:
    """The gradient, and how it and the natural values change along a direction."""
    natural = lambda at: named_values(eqx.combine(objective.free(at), objective.start))
    both = lambda at: (jax.grad(objective.__call__)(at), natural(at))
    (slope, _), changes = jax.jvp(both, (position,), (direction,))
    return slope, *changes


def _are_logarithms(objective: Objective) -> Any:
    def mark(node: Any) -> Any:
        is_bounded = is_parameter(node) and (node.low, node.high) != (-math.inf, math.inf)
        return jax.tree.map(lambda leaf: np.full(np.shape(leaf), is_bounded), node)

    return objective.position(jax.tree.map(mark, objective.start, is_leaf=is_parameter)) > 0


@compiled
def trend_spread(
    solver: Solver, problem: Problem, posterior: Any, outputs: int
) -> tuple[Float[Array, "p q"], Array]:
    """The standard errors of the trend's weights, and log det of 2π times their covariance."""
    trend = cast(problem.trend, problem.dtype)
    size, posterior = len(trend.mix), getattr(posterior, "mode", posterior)
    if problem.loss is not None and problem.loss.is_coupled:
        # The weights sum to 0 over the classes, and their contrasts come last in the precision.
        free, whole = size * (outputs - 1), getattr(posterior, "precision", None)
        whole = whole or Working.at(Mode.of(solver, problem)).shared_precision()[0].triangle
        precisions = [Triangle(whole.upper[-free:, -free:])]
        contrasts = jnp.asarray(scipy.linalg.helmert(outputs).T, problem.dtype)
        root = precisions[0].unwhiten(jnp.eye(free, dtype=problem.dtype))
        root = jnp.einsum("qc,pcr->pqr", contrasts, root.reshape(size, -1, free))
    else:
        parts: Any = (
            [posterior] * outputs if isinstance(posterior, TrendPosterior) else posterior.parts
        )
        precisions, free = [part.precision for part in parts], size * outputs
        root = jnp.stack([p.unwhiten(jnp.eye(size, dtype=problem.dtype)) for p in precisions], 1)
    raw = trend.raw_weights(root.reshape(size, -1)).reshape(root.shape)
    log_det = -2 * sum(jnp.log(jnp.abs(jnp.diagonal(p.upper))).sum() for p in precisions)
    log_det += free * (2 * trend.log_volume() / size + math.log(2 * math.pi))
    return jnp.linalg.norm(raw, axis=2), log_det
