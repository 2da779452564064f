"""Where learning starts: the penalty and the amplitude that suit the data."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._data.arguments import as_penalty, require_penalty
from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._kernel.amplitude import rescaled
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._measurements.sets import output_numbers
from jaxkern._parameters.parameter import Parameter, constrained, nonnegative
from jaxkern._parameters.stored import replace

NOISE_FRACTION = 0.1  # Enough to keep the first solves well conditioned, and yet not all noise.
_LARGEST_MISMATCH = 1e3  # A search closes a smaller one in its first few steps.


class Variances(NamedTuple):
    """Weighted means over the rows and outputs, or with shape `(1, q)` for each output."""

    about_average: Scalar  # Of the squares of the targets, less their average,
    about_mean: Scalar  # and less only the prior mean.
    prior: Scalar  # Of the kernel's diagonal.

    @classmethod
    def of(cls, system: System) -> "Variances":
        weights, y = system.root_weights()[:, None] ** 2, system.targets
        average = jnp.sum(weights * y, axis=0, keepdims=True) / jnp.sum(weights)
        sums = (jnp.sum(weights * part**2) / y.shape[1] for part in (y - average, y))
        totals = jnp.stack([*sums, jnp.sum(system.prior_variances())])
        return cls(*(totals / system.rows_present()).astype(float))

    @classmethod
    def by_output(cls, system: System) -> "Variances":
        """For plain points under a matrix kernel. An output with no rows takes those of all."""

        def of_one(alone: System) -> "Variances":
            weights = jnp.where(alone.present().any(), alone.weights, system.root_weights() ** 2)  # type: ignore[arg-type]
            return cls.of(replace(alone, weights=weights))

        return jax.tree.map(lambda each: each[None], for_each_output(of_one, system))


def for_each_output(fn: Callable[[System], Any], system: System) -> Any:
    """The results of `fn`, stacked, with the rows of all outputs but one made absent."""
    numbers, weights = output_numbers(system.points), system.root_weights() ** 2
    alone = lambda output: fn(replace(system, weights=jnp.where(numbers == output, weights, 0)))
    return jax.vmap(alone)(jnp.arange(system.points.outputs[0]))


def given_penalty(penalty: Any, problem: Problem) -> Parameter:
    values = as_penalty(penalty, problem.points)
    require_penalty(problem.loss, values)
    if problem.loss is not None and not problem.loss.has_scale:  # It would grow without end.
        return constrained(values, "penalty", 0.0, frozen=True)
    if isinstance(penalty, Parameter) and penalty.frozen:
        return replace(penalty, raw=penalty.raw if values.ndim != 1 else jnp.asarray(values))
    if values.ndim == 1:
        raise InputError(
            "learn needs one number as the penalty to start from. Use weights for noise that "
            "differs by row, or jk.fixed(penalties) to keep one penalty for each row."
        )
    return nonnegative(penalty, "penalty")


def with_fitting_amplitude(k: Kernel, variances: Variances) -> tuple[Kernel, Variances]:
    """`k` with its free amplitudes moved to the size of the targets, if they are far off.

    A search from so far away spends its lengthscales on the mismatch, and ends in a poor minimum.
    """
    ratio = variances.about_mean / variances.prior
    mismatch = jnp.where(jnp.isfinite(jnp.log(ratio)), jnp.abs(jnp.log(ratio)), 0)
    factor = jnp.where((mismatch.max() > math.log(_LARGEST_MISMATCH)) & (mismatch > 0), ratio, 1)
    if (scaled := rescaled(k, factor)) is None:
        return k, variances
    return scaled, variances._replace(prior=factor * variances.prior)


def first_penalty(variances: Variances, dtype: np.dtype) -> Parameter:
    """A part of the variance of the targets, within reach of the kernel's."""
    least, most = math.sqrt(np.finfo(dtype).eps) * variances.prior, NOISE_FRACTION * variances.prior
    penalty = jnp.clip(NOISE_FRACTION * variances.about_average, least, most)
    # With bad variances any start will do, since the first step says what is wrong.
    return constrained(jnp.where(jnp.isfinite(jnp.log(penalty)), penalty, 1), "penalty", 0.0)


def moved(parameter: Parameter, value: Array) -> Parameter:
    """`parameter` at `value`, or most of the way to a bound before it. A fixed one stays."""
    if parameter.frozen:
        return parameter
    low, high, now = parameter.low, parameter.high, parameter.value
    value = jnp.where(value > low, value, low + (now - low) / 20) if low > -math.inf else value
    value = jnp.where(value < high, value, high - (high - now) / 20) if high < math.inf else value
    raw = constrained(jnp.broadcast_to(value, now.shape), "", low, high).raw
    return replace(parameter, raw=raw.astype(now.dtype))


def with_floor(
    penalty: Parameter, floor: Any, variances: Variances, *, may_raise: bool
) -> tuple[Parameter, Scalar | None]:
    """The part of a learned penalty that is above the floor, and the floor.

    Unless the search `may_raise` the start, the floor stays below it. A lower bound replaces it.
    """
    if penalty.frozen or penalty.low > 0:
        return penalty, None
    start, prior = penalty.value, jnp.where(jnp.isfinite(variances.prior), variances.prior, 0)
    if not may_raise:
        floor = jnp.minimum(floor, start / (2 * prior))
    floor = jnp.where(start > 0, floor, 0).astype(float)  # A traced 0 is not learned.
    return moved(penalty, jnp.maximum(start - floor * prior, start / 2)), floor
