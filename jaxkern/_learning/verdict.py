"""Telling a search that has ended badly, and saying so."""

import math
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import ConvergenceWarning, PrecisionWarning, warn
from jaxkern._kernel.base import Scalar
from jaxkern._learning.method import Status
from jaxkern._learning.objective import Objective
from jaxkern._learning.variances import Variances
from jaxkern._parameters.prior import with_priors
from jaxkern._points.precision import or_use_float64
from jaxkern._runtime.tracing import numerics
from jaxkern.objectives import _scores
from jaxkern.solvers._diagnosis import repeated_rows

_CHANCE_GAIN = 4.0  # A few parameters gain more log likelihood on pure noise once in fifty times.
_DOUBTFUL = 0.1  # A fit that leaves this part of the variance may have missed something.
_FEWEST_ROWS_JUDGED = 20  # Fewer rows may well be too few to tell a real fit from noise.
FAR_OFF = 1e3  # A lengthscale that differs so much from its column has next to no gradient.
_STRETCHES, _FEWEST_STEPS_JUDGED, _CLEARLY_WORSE = 5, 10, 4.0  # The last is in deviations.
_FAR_FROM_MEAN = 1e3  # In variances of the targets.
_COARSE_FLOOR = 0.01  # Of the variance of the targets.

_ENDINGS = {
    Status.LOST: (
        "Learning stepped to where the solve fails and could not recover, so the best earlier step "
        "is returned. Lower the learning rate, or bound the penalty from below with jk.bounded."
    ),
    Status.STALLED: (
        "The optimizer stopped gaining where the gradient is still large, so this is no minimum. "
        "Change its learning rate, or leave the optimizer to learn."
    ),
    Status.BLOCKED: (
        "learn stopped at a wall: just downhill, the objective is NaN or the solve fails. Raise a "
        "fixed penalty, or keep the parameters in their domain with jk.bounded."
    ),
    Status.OUT_OF_STEPS: (
        "learn had not converged after {steps} steps. Pass more steps, or start from parameters "
        "nearer the scale of the data."
    ),
}


class Baseline(NamedTuple):
    """What an objective comes to if the model explains little."""

    noise: Scalar  # Above this it is no better than a constant plus noise.
    doubtful: Scalar
    variance: Scalar  # That of the targets.
    unevenness: Scalar

    @classmethod
    def of(
        cls, objective: Objective, variances: Variances, ratio: float, unevenness: Scalar
    ) -> Self:
        """Only plain squares have one. The `variances` are of one row in `ratio`."""
        xp, start, rows = numerics(), objective.start, objective.rows
        variance, present = variances.about_average, xp.maximum(variances.rows, 1)
        has_own_mean = rows.trend is not None or any(jax.tree.leaves(start.movable().mean))
        is_even = start.log_factor is None and rows.data.errors is None
        is_plain = start.loss is None and is_even and not has_own_mean
        noise = xp.full_like(variance, xp.inf)
        doubtful = xp.full_like(variance, -xp.inf)
        shares = xp.ones_like(variance)
        if is_plain and objective.is_likelihood and not with_priors(start):
            outputs = rows.targets.size // rows.rows
            each = xp.log(2 * math.pi * math.e * variance) - variances.log_weight
            # This is what it costs to learn the constant, if the mean misses it.
            constant = xp.log1p(present * (variances.about_mean / variance - 1))
            noise = outputs * (present * ratio * each + constant) / 2
            gain = xp.maximum(_CHANCE_GAIN, -outputs * present * ratio / 2 * math.log(_DOUBTFUL))
            noise, doubtful = noise - _CHANCE_GAIN, noise - gain
        elif is_plain and objective.score in (_scores.leave_one_out, _scores.generalized_cv):
            noise, doubtful = variance * xp.exp(-2 * _CHANCE_GAIN / present), _DOUBTFUL * variance
            shares = variances.rows / variances.rows.sum()  # These are means over the rows.
        defined = lambda each: xp.where(variance > 0, each, xp.inf)
        total = lambda each: xp.where(variances.rows > 0, shares * defined(each), 0).sum()
        return cls(total(noise), total(doubtful), variance, unevenness)


def warn_of_ending(status: int, history: np.ndarray, *, is_own_limit: bool) -> bool:
    """Warn, and return true, if the search did not converge. A limit that was set is no fault."""
    is_short = status == Status.OUT_OF_STEPS and len(history) == 1  # There was nothing to learn.
    if is_told := status in _ENDINGS and (is_own_limit or status == Status.LOST) and not is_short:
        warn(_ENDINGS[status].format(steps=len(history)), ConvergenceWarning)
    return is_told


def warn_of_divergence(history: np.ndarray) -> None:
    """With batches the last step is returned, so its stretch must not be clearly the worse."""
    if len(history) < _STRETCHES * _FEWEST_STEPS_JUDGED:
        return
    stretches = np.array_split(history, _STRETCHES)
    best = min(stretches, key=np.median)
    if np.median(stretches[-1]) > np.median(best) + _CLEARLY_WORSE * best.std():
        warn(
            "The objective was clearly lower earlier in the search than at its end. Lower the "
            "learning rate, or pass validation= to return the best step.",
            ConvergenceWarning,
        )


def warn_of_offset(problem: Problem, ceiling: Scalar) -> None:
    """Warn if the amplitude is held at its ceiling, and is spent on the average of the targets."""
    variances = Variances.of(problem, False)
    is_held = variances.prior > ceiling * np.min(problem.penalty) / 2
    if is_held and variances.about_mean > _FAR_FROM_MEAN * variances.about_average > 0:
        warn(
            f"y is so far from the prior mean that {problem.dtype} cannot follow its variation. "
            f"Pass mean=y.mean(){or_use_float64(problem.dtype)}.",
            PrecisionWarning,
        )


def warn_of_poor_fit(value: float, baseline: Baseline, problem: Problem, is_at_floor: bool) -> None:
    """Warn if the learned `problem`, whose objective is `value`, is not the fit that is wanted."""
    noise, doubtful, variance, unevenness = map(np.asarray, baseline)
    is_coarse = (np.asarray(problem.penalty) > _COARSE_FLOOR * variance) & (variance > 0)
    if is_at_floor and is_coarse.all():
        warn(
            f"The kernel's amplitude is so far above the variation of y that rounding in "
            f"{problem.dtype} sets the penalty. Pass mean=y.mean(){or_use_float64(problem.dtype)}.",
            PrecisionWarning,
        )
    elif value > doubtful > -np.inf and unevenness > FAR_OFF:
        warn(
            f"Columns of X that share one lengthscale differ {unevenness:.2g} times in their "
            "spread, so the kernel cannot see them all. Standardise them, or give each its own.",
            ConvergenceWarning,
        )
    elif value > noise and len(problem.present_rows()) >= _FEWEST_ROWS_JUDGED:
        warn(
            "The learned model explains y no better than pure noise does. If there is a signal, "
            "try other starting parameters, another kernel, or jk.fit.",
            ConvergenceWarning,
        )
    elif is_at_floor and (pair := repeated_rows(problem)):
        warn(
            f"The penalty fell to the level of rounding, and X has repeated rows, such as "
            f"{pair[0]} and {pair[1]}. The likelihood takes copies of a record as proof that there "
            "is no noise. Drop them, or bound the penalty from below with jk.bounded.",
            ConvergenceWarning,
        )
