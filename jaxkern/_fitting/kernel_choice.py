"""The kernel and the penalty that `fit` learns, in the units of the data."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._catalogue.radial import gaussian
from jaxkern._data.problem import Problem
from jaxkern._fitting import uncertainty
from jaxkern._fitting.kernels.series import SeriesFamily
from jaxkern._fitting.reading import Layout
from jaxkern._fitting.sample import MOST_ROWS, sample_rows
from jaxkern._fitting.scaled import Choice, Scaled
from jaxkern._fitting.search import (
    FIRST_PENALTY,
    REFINING_STEPS,
    Fitted,
)
from jaxkern._fitting.under_loss import under_loss
from jaxkern._fitting.under_squares import first_kernels, has_covariates, under_squares
from jaxkern._fitting.validation import checked
from jaxkern._parameters.parameter import fixed
from jaxkern._runtime.randomness import host_generator

_FEWEST_ROWS = 500


def choose_kernel(
    problem: Problem,
    layout: Layout,
    key: PRNGKeyArray | None,
    *,
    is_exact: bool,
    earlier: Any = None,
) -> Choice:
    """Learn on a sample of the rows of `problem`, which has its mean, and check on the others.

    `earlier` is the family that was found for the same rows under other weights.
    """
    generator = host_generator(key)
    rows, spread_out = sample_rows(problem, generator, is_exact and problem.loss is None)
    data = Scaled.of(problem, spread_out, layout)
    if not (data.outputs.deviation.any() and data.inputs.deviation.any()):
        # There is nothing to learn from, so only the size of y can set that of the intervals.
        size = float(np.mean(data.outputs.centre**2)) if _has_noise(problem) else 0.0
        amplitude = data.variance or (size if size > np.finfo(problem.dtype).tiny ** 0.8 else 1.0)
        k, penalty = amplitude * gaussian(fixed(data.inputs.scales())), amplitude * data.weight
        return Choice(k, penalty if _has_noise(problem) else 1.0, problem.loss, data.units(), [])

    if problem.loss is not None:
        # Each class has its own factor, and together they take the memory of one on all rows.
        factors = problem.factors if problem.factors > 2 else 1
        most = max(int(MOST_ROWS / factors**0.5), _FEWEST_ROWS)
        return under_loss(data, np.sort(generator.permutation(spread_out)[:most]))
    sample = data.sample(rows)
    starts = [earlier] if isinstance(earlier, SeriesFamily) else first_kernels(sample, data)
    options = [fitted := under_squares(sample, starts, data, may_be_series=earlier is None)]
    # Close rows can mislead, as when they are nearly copies.
    if rows is not spread_out and not has_covariates(fitted.family):
        other, start = Fitted(data.sample(spread_out), []), np.asarray(FIRST_PENALTY / 10)
        options.append(other.improved(REFINING_STEPS, kernel=fitted.family, penalty=start))
    choices = [data.choice(option, None) for option in options]
    present = len(problem.present_rows())
    if present <= uncertainty.MOST_ROWS:
        return choices[0]._replace(draws=uncertainty.parameter_draws(fitted, data.unscaled))
    if is_exact and problem.data.errors is None and present > 1.5 * len(rows):
        return checked(problem, np.union1d(rows, spread_out), choices, generator)
    return choices[0]


def _has_noise(problem: Problem) -> bool:
    return problem.loss is None or problem.loss.has_scale
