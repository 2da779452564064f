"""Learning the kernel of `fit`: from few free numbers to many, as far as the data support."""

from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._catalogue.radial import gaussian
from jaxkern._errors import InputError
from jaxkern._fitting.family import Family, negative_log_posterior, smooth_plus_rough
from jaxkern._fitting.repeats import without_copies
from jaxkern._fitting.sample import sample_rows
from jaxkern._fitting.units import Standardized
from jaxkern._kernel.base import Kernel
from jaxkern._learning.search import Search
from jaxkern._parameters.parameter import fixed, positive
from jaxkern._regression.arguments import as_problem
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers import Cholesky
from jaxkern.solvers._problem import Problem

# Two starts, a smooth function and a fast one, each tried for a few steps under a narrow prior.
_FIRST_LENGTHS, _FIRST_SPREAD, _TRIAL_STEPS, _FIRST_STEPS = (1.0, 0.1), 0.5, 8, 25
# Over the amplitude, by the size of a float. The solve on all rows needs more than the sample's
# rounding in float64. In float32 the rough term allows less than a smooth kernel would.
_LEAST_PENALTY = {4: 2e-6, 8: 1e-11}


class _Stage(NamedTuple):
    """A wider prior on the log lengthscales, which is kept only if it gains enough."""

    shared: float  # The standard deviation of what both terms share in a column,
    apart: float  # and of what tells them apart.
    least_gain: float  # In log posterior, for each column.
    steps: int


# A free parameter gains ½ on pure noise, on average. The first stage frees part of one for each
# column, and the second all of it. The third adds another, which must pass a test at the 5% level.
_STAGES = (
    _Stage(shared=1.0, apart=0.0, least_gain=0.35, steps=25),
    _Stage(shared=4.0, apart=0.0, least_gain=0.5, steps=40),
    _Stage(shared=2.0, apart=1.0, least_gain=2.0, steps=80),
)


class Choice(NamedTuple):
    """A kernel and a penalty in the units of the data."""

    kernel: Kernel
    penalty: float
    units: np.ndarray  # The deviation of each output, over that which the kernel assumes.
    history: list[float]


class _Fitted(NamedTuple):
    """A kernel and a penalty on standardised data, and the search that led there."""

    family: Family
    penalty: float
    history: list[float]

    @property
    def value(self) -> float:
        return self.history[-1]


def choose_kernel(problem: Problem, key: PRNGKeyArray | None, *, is_exact: bool) -> Choice:
    rows, dtype = sample_rows(problem, key, is_exact), problem.dtype
    inputs, outputs = Standardized.of(problem.points, rows), Standardized.of(problem.targets, rows)
    weights = None if problem.weights is None else np.asarray(problem.weights, float)[rows]
    usual_weight = 1.0 if weights is None else float(weights.mean())
    variance = float(np.mean(outputs.deviation**2))
    if variance and not np.finfo(dtype).tiny ** 0.8 < variance < np.finfo(dtype).max ** 0.8:
        raise InputError(
            f"The variance of y, {variance:.2g}, is out of the reach of {dtype}. Rescale y."
        )
    units = outputs.deviation / np.sqrt(variance) if variance else np.ones_like(outputs.deviation)
    scales = inputs.scales()
    if not (outputs.varies.any() and inputs.varies.any()):  # There is nothing to learn from.
        amplitude = variance or 1.0
        return Choice(amplitude * gaussian(fixed(scales)), amplitude * usual_weight, units, [])

    weights = without_copies(inputs.values, outputs.values, weights)
    family, penalty, history = _learn_in_stages(
        inputs.values.astype(dtype),
        outputs.values.astype(dtype),
        None if weights is None else weights / usual_weight,
    )
    lengthscales = np.tile(scales, (2, 1))
    lengthscales[:, inputs.varies] *= np.asarray(compiled(Family.lengthscales)(family))
    kernel = smooth_plus_rough(variance * np.asarray(family.amplitudes, float), lengthscales)
    return Choice(kernel, variance * usual_weight * penalty, units, history)


def _learn_in_stages(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> _Fitted:
    def improve(start: _Fitted, steps: int) -> _Fitted:
        problem, floor = as_problem(start.family, X, y, 0.0, weights), _LEAST_PENALTY[X.itemsize]
        given = negative_log_posterior, problem, positive(start.penalty), Cholesky()
        search = Search(*given, steps=steps, floor=floor, pads=True).run()
        best = search.result()[0]
        assert isinstance(best.kernel, Family)
        return _Fitted(best.kernel, float(best.penalty), start.history + search.history())

    columns = X.shape[1]
    starts = [Family.start(columns, length, _FIRST_SPREAD) for length in _FIRST_LENGTHS]
    trials = [improve(_Fitted(family, 0.1, []), _TRIAL_STEPS) for family in starts]
    best = improve(min(trials, key=lambda trial: trial.value), _FIRST_STEPS)
    for stage in _STAGES:
        family = best.family.with_spread(stage.shared, stage.apart)
        wider = improve(best._replace(family=family), stage.steps)
        if best.value - wider.value > stage.least_gain * columns:
            best = wider
        elif stage is _STAGES[0]:  # The columns are alike, or the data too few to tell.
            break
    return best
