"""Telling a search that has ended badly, and saying so."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import ConvergenceWarning, PrecisionWarning, warn
from jaxkern._kernel.base import Scalar
from jaxkern._learning.other_starts import FAR_OFF
from jaxkern._learning.start import Variances, for_each_output
from jaxkern._learning.state import State, Status
from jaxkern._points.precision import or_use_float64
from jaxkern.objectives import _scores
from jaxkern.solvers._diagnosis import repeated_rows

_CHANCE_GAIN = 4.0  # A few parameters gain more log likelihood on pure noise once in fifty times.
_DOUBTFUL = 0.1  # A fit that leaves this part of the variance may have missed something.
_FEWEST_ROWS_JUDGED = 20  # Fewer rows may well be too few to tell a real fit from noise.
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
    unevenness: Scalar | float = 1.0

    @classmethod
    def of(
        cls, score: _scores.Score | None, system: System, variances: Variances, rows: int
    ) -> "Baseline":
        """`system` is a sample of the `rows` that are scored. Only plain squares have one."""
        variance = variances.about_average
        if score is _scores.negative_log_likelihood:
            outputs, present = system.targets.shape[1], system.rows_present().astype(float)
            numbers = outputs * present * rows / system.rows
            weights = jnp.where(system.present(), system.root_weights() ** 2, 1).astype(float)
            each = jnp.log(2 * math.pi * math.e * variance) - jnp.sum(jnp.log(weights)) / present
            # This is what it costs to learn the constant, if the mean misses it.
            constant = jnp.log1p(present * (variances.about_mean / variance - 1))
            noise = jnp.where(variance > 0, (numbers * each + outputs * constant) / 2, jnp.inf)
            gain = jnp.maximum(_CHANCE_GAIN, -numbers / 2 * math.log(_DOUBTFUL))
            return cls(noise - _CHANCE_GAIN, noise - gain, variance)
        never = jnp.full_like(variance, jnp.inf)
        if score in (_scores.leave_one_out, _scores.generalized_cv):
            noise = variance * jnp.exp(-2 * _CHANCE_GAIN / system.rows_present().astype(float))
            return cls(jnp.where(variance > 0, noise, never), _DOUBTFUL * variance, variance)
        return cls(never, -never, variance)

    @classmethod
    def by_output(
        cls, score: _scores.Score | None, system: System, variances: Variances, rows: int
    ) -> "Baseline":
        """The same, where each output of a matrix kernel has its own constant and noise."""
        alone = lambda system: cls.of(score, system, Variances.of(system), rows)
        each, present = for_each_output(alone, system), for_each_output(System.rows_present, system)
        is_sum = score is _scores.negative_log_likelihood  # The others are means over the rows.
        shares = (1 if is_sum else present / present.sum()) * jnp.ones_like(each.noise)
        total = lambda values: jnp.sum(jnp.where(present > 0, shares * values, 0))
        return cls(total(each.noise), total(each.doubtful), variances.about_average)


def warn_of_ending(state: State, *, is_own_limit: bool) -> bool:
    """Warn, and return true, if the search did not converge. A limit that was set is no fault."""
    status = int(state.status)
    if is_told := status in _ENDINGS and (is_own_limit or status == Status.LOST):
        warn(_ENDINGS[status].format(steps=int(state.steps)), ConvergenceWarning)
    return is_told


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
