"""Where learning starts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._parameters.parameter import Parameter, nonnegative, positive
from jaxkern._parameters.stored import replace
from jaxkern._regression.posing import per_row
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers._problem import Problem

_NOISE_SHARE = 0.1
_ROWS_SAMPLED = 10_000
_LARGEST_MISMATCH = 1e3  # Between the variance of the kernel and the size of the targets.


def given_penalty(penalty: Any, problem: Problem) -> Parameter:
    per_row(penalty, "penalty", problem.rows)
    if isinstance(penalty, Parameter) and penalty.frozen:
        return penalty
    if np.ndim(penalty.raw if isinstance(penalty, Parameter) else penalty):
        raise InputError(
            "learn needs one number as the penalty to start from. Use weights for noise that "
            "differs by row, or jk.fixed(penalties) to keep one penalty for each row."
        )
    return nonnegative(penalty, "penalty")


def start_from_data(problem: Problem, *, sets_scale: bool) -> tuple[Kernel, Parameter]:
    """A tenth of the variance of the targets as the penalty, within reach of the kernel's.

    If the objective `sets_scale` and the kernel's is far off, its free amplitudes move there first:
    a search from so far away spends its lengthscales on the mismatch, and ends in a poor minimum.
    """
    k = problem.kernel
    if problem.rows > _ROWS_SAMPLED:
        problem = problem.take(np.linspace(0, problem.rows - 1, _ROWS_SAMPLED, dtype=int))
    spread, size, prior = map(float, _variances(problem))
    if not 0 < prior < np.inf or not np.isfinite(size):
        return k, positive(1.0)  # The first step says what is wrong.
    is_far_off = size > 0 and not 1 / _LARGEST_MISMATCH < size / prior < _LARGEST_MISMATCH
    if sets_scale and is_far_off and (scaled := _rescaled(k, size / prior)) is not None:
        k, prior = scaled, size
    least = np.sqrt(np.finfo(problem.dtype).eps) * prior
    return k, positive(np.clip(_NOISE_SHARE * spread, least, _NOISE_SHARE * prior))


def _rescaled(k: Kernel, factor: float) -> Kernel | None:
    """`factor * k` by a change of free amplitudes alone, if there is one."""
    if isinstance(k, Scaled):
        scale = vars(k)["scale"]
        if not scale.frozen and (scale.low, scale.high) == (0, np.inf):
            return replace(k, scale=positive(factor * float(k.scale)))
    elif isinstance(k, Sum):
        terms = tuple(_rescaled(term, factor) for term in k.terms)
        return replace(k, terms=terms) if all(terms) else None
    elif isinstance(k, Product):
        for index, part in enumerate(k.factors):
            if scaled := _rescaled(part, factor):
                return replace(k, factors=(*k.factors[:index], scaled, *k.factors[index + 1 :]))
    return None


@compiled
def _variances(problem: Problem) -> tuple[Array, Array, Array]:
    """Of the targets about their average and about the mean, and of the kernel, all weighted."""
    system = problem.system()
    weights, r = system.roots()[:, None] ** 2, system.residuals
    over_rows = lambda values: jnp.mean(jnp.sum(weights * values, axis=0)) / system.rows_present()
    average = jnp.sum(weights * r, axis=0, keepdims=True) / jnp.sum(weights)
    diagonal = gram_diagonal(system.kernel, system.points, system.dtype)
    return over_rows((r - average) ** 2), over_rows(r**2), over_rows(diagonal[:, None])
