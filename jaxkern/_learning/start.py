"""Where learning starts: the penalty and the amplitude that suit the data."""

import math
from typing import Any

import numpy as np

from jaxkern._data.arguments import as_penalty, require_penalty
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._kernel.amplitude import rescaled
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.objective import Objective, Setting
from jaxkern._learning.survey import LARGEST_MISMATCH
from jaxkern._learning.variances import Variances
from jaxkern._measurements.sets import rows_per_point
from jaxkern._parameters.parameter import Parameter, constrained, nonnegative, thawed, unconstrained
from jaxkern._parameters.stored import replace
from jaxkern._runtime.tracing import numerics

NOISE_FRACTION = 0.1  # Enough to keep the first solves well conditioned, and yet not all noise.


def as_learned_penalty(penalty: Any, problem: Problem) -> Parameter:
    """The argument of `learn` as a parameter. For `None` only its shape has a meaning."""
    if penalty is None:
        outputs = rows_per_point(problem.points)
        return constrained(np.ones((1, *outputs) if outputs else ()), "penalty", 0.0)
    values = as_penalty(thawed(penalty), problem.points)
    require_penalty(problem.loss, values)
    if problem.loss is not None and not problem.loss.has_scale:  # It would grow without end.
        return constrained(values, "penalty", 0.0, frozen=True)
    if isinstance(penalty, Parameter) and penalty.frozen:
        return replace(penalty, raw=constrained(values, "penalty").raw)
    if values.ndim == 1:
        raise InputError(
            "learn needs one number as the penalty to start from. Use weights for noise that "
            "differs by row, or jk.fixed(penalties) to keep one penalty for each row."
        )
    return nonnegative(penalty, "penalty")


def first_setting(
    objective: Objective, given: Setting, variances: Variances, *, has_penalty: bool
) -> tuple[Setting, Variances]:
    """`given`, with a penalty from the data unless it has one, and then the amplitude to match."""
    if has_penalty:
        return given, variances
    xp, k = numerics(), given.kernel
    if objective.is_likelihood:
        k, variances = _with_fitting_amplitude(k, variances)
    least = math.sqrt(np.finfo(objective.rows.dtype).eps) * variances.prior
    wanted, most = NOISE_FRACTION * variances.about_average, NOISE_FRACTION * variances.prior
    penalty = xp.clip(wanted, least, most)
    return given._replace(kernel=k, penalty=moved(given.penalty, penalty)), variances


def _with_fitting_amplitude(k: Kernel, variances: Variances) -> tuple[Kernel, Variances]:
    """`k` with its free amplitudes moved to the size of the targets, if they are far off.

    A search from so far away spends its lengthscales on the mismatch, and ends in a poor minimum.
    """
    xp, ratio = numerics(), or_one(variances.about_mean / variances.prior)
    factor = xp.where(xp.abs(xp.log(ratio)).max() > math.log(LARGEST_MISMATCH), ratio, 1)
    if (scaled := rescaled(k, factor)) is None:
        return k, variances
    return scaled, variances._replace(prior=factor * variances.prior)


def or_one(factor: Scalar) -> Scalar:
    """With bad variances any start will do, since the first step says what is wrong."""
    xp = numerics()
    return xp.where(xp.isfinite(xp.log(factor)), factor, 1)


def moved(parameter: Parameter, value: Any) -> Parameter:
    """`parameter` at `value`, or most of the way to a bound before it. A fixed one stays."""
    if parameter.frozen:
        return parameter
    xp, low, high = numerics(), parameter.low, parameter.high
    now = xp.asarray(parameter.value)
    value = xp.where(xp.isfinite(value), value, now)
    value = xp.where(value > low, value, low + (now - low) / 20) if low > -math.inf else value
    value = xp.where(value < high, value, high - (high - now) / 20) if high < math.inf else value
    raw = unconstrained(xp.broadcast_to(value, now.shape), low, high)
    return replace(parameter, raw=xp.asarray(raw, now.dtype))


def has_floor(penalty: Parameter) -> bool:
    """A lower bound of the user's replaces the floor."""
    return not penalty.frozen and penalty.low <= 0


def floor_under(penalty: Parameter, floor: Scalar, variances: Variances, *, may_raise: bool) -> Any:
    """Unless the search `may_raise` the starting `penalty`, the floor stays below that."""
    xp = numerics()
    start = xp.asarray(penalty.value)
    floor = floor if may_raise else xp.minimum(floor, start / (2 * or_one(variances.prior)))
    return xp.where(start > 0, floor, 0).astype(variances.prior.dtype)  # A traced 0 is not learned.


def above_floor(setting: Setting, floor: Any, variances: Variances) -> Setting:
    """With only the part of its penalty that the floor does not give."""
    if floor is None:
        return setting
    xp = numerics()
    start = xp.asarray(setting.penalty.value)
    rest = xp.maximum(start - floor * variances.prior, start / 2)
    return setting._replace(penalty=moved(setting.penalty, rest))
