"""The starts of the default search, and when each is worth its time."""

import math
from typing import Any

import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._learning.best_of import Starts
from jaxkern._learning.minimise import MOST_STEPS
from jaxkern._learning.objective import Objective, Position
from jaxkern._learning.other_starts import in_standard_units, other_starts, scaling
from jaxkern._learning.start import above_floor, first_setting
from jaxkern._learning.survey import Survey
from jaxkern._learning.variances import Variances, even_kernel
from jaxkern._learning.verdict import FAR_OFF, Baseline
from jaxkern._runtime.tracing import numerics
from jaxkern.solvers._conjugate_gradient import ConjugateGradient

_FEW_ROWS = 500  # Up to here a descent costs milliseconds, so even a good fit is compared.
# In raw parameters. A start so near the user's is not searched again; with few rows, only its copy.
_SAME_START, _NEAR_START = 0.01, math.log(3)


def default_starts(
    objective: Objective, first: Position, rows: Problem, variances: Variances, has_penalty: bool
) -> tuple[Starts, Baseline]:
    """The user's start, the same in standard units with even terms, and then trials of one step.

    For a kernel with one set of lengthscales, nothing after the first depends on the units of the
    data. So the search then does whatever it would do on standardised data.
    """
    xp, start, survey = numerics(), objective.start, Survey.of(objective.start.kernel, rows)
    ratio = objective.rows.rows / rows.rows  # `rows` may be a sample.
    baseline = Baseline.of(objective, variances, ratio, survey.unevenness)
    size = ratio * variances.rows.sum()
    is_small = size <= _FEW_ROWS
    start = in_standard_units(start, rows, variances) if survey.lengthscales == 1 else start
    start = start._replace(kernel=even_kernel(rows.changed(kernel=start.kernel)))
    variances = Variances.of(rows.changed(kernel=start.kernel), variances.prior.ndim > 0)
    setting, own = first_setting(objective, start, variances, has_penalty=has_penalty)
    standard = objective.position(above_floor(setting, objective.floor, own))
    is_new = xp.abs(standard - first).max(initial=0) > xp.where(is_small, _SAME_START, _NEAR_START)

    is_thorough = is_small | (survey.mismatch > FAR_OFF) & (survey.lengthscales > 1)
    always, never = -xp.inf, xp.inf
    in_doubt = xp.where(is_thorough | survey.has_wave, always, baseline.doubtful)
    # At a small penalty, conjugate gradients take many times as long.
    is_iterative = isinstance(start.solver, ConjugateGradient)
    noisy, quiet, waves = other_starts(objective, start, rows, variances, survey)
    groups: Any
    groups, steps, bars = zip(
        (first[None], MOST_STEPS, always),
        (standard[None], MOST_STEPS, xp.where(is_new, always, never)),
        (noisy, 1, in_doubt),
        (quiet, 1, in_doubt if is_iterative else always),
        (waves, 1, always),
        strict=True,
    )

    def for_each(values: Any, dtype: Any) -> Any:
        return xp.repeat(xp.asarray(values, dtype), np.array([len(group) for group in groups]))

    final_bars = xp.stack([xp.where(is_thorough, always, baseline.noise), baseline.noise])
    plan = xp.concatenate(groups), for_each(steps, np.int32), for_each(bars, first.dtype)
    targets = size * (rows.targets.size / rows.rows)
    return Starts(*plan, final_bars, scaling(objective, start), targets), baseline
