"""Where the penalty starts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._core.compilation import compiled
from jaxkern._core.evaluation import gram_diagonal
from jaxkern._core.parameter import Parameter, nonnegative
from jaxkern._errors import InputError
from jaxkern._regression.posing import per_row
from jaxkern.solvers._problem import Problem

_NOISE_SHARE = 0.1
_ROWS_SAMPLED = 10_000


def starting_penalty(penalty: Any, problem: Problem) -> Parameter:
    if penalty is None:
        sample = problem
        if problem.rows > _ROWS_SAMPLED:
            sample = problem.take(np.linspace(0, problem.rows - 1, _ROWS_SAMPLED, dtype=int))
        penalty = _penalty_from_data(sample)
    per_row(penalty, "penalty", problem.rows)
    if isinstance(penalty, Parameter) and penalty.frozen:
        return penalty
    if np.ndim(penalty.raw if isinstance(penalty, Parameter) else penalty):
        raise InputError(
            "learn needs one number as the penalty to start from. Use weights for noise that "
            "differs by row, or jk.fixed(penalties) to keep one penalty for each row."
        )
    return nonnegative(penalty, "penalty")


@compiled
def _penalty_from_data(problem: Problem) -> Array:
    """A tenth of the variance of the targets, within the range where the kernel can be felt."""
    system = problem.system()
    weights, rows = system.roots()[:, None] ** 2, system.rows_present()
    average = jnp.sum(weights * system.residuals, axis=0, keepdims=True) / jnp.sum(weights)
    spread = jnp.sum(weights * (system.residuals - average) ** 2) / (rows * average.size)
    prior = (
        jnp.sum(weights[:, 0] * gram_diagonal(system.kernel, system.points, system.dtype)) / rows
    )
    least = float(np.sqrt(jnp.finfo(system.dtype).eps)) * prior
    start = jnp.clip(_NOISE_SHARE * spread, least, _NOISE_SHARE * prior)
    return jnp.where(jnp.isfinite(start) & (start > 0), start, 1)
