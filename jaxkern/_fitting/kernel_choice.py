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
from jaxkern._learning.loss import Setting
from jaxkern._learning.search import search
from jaxkern._parameters.parameter import fixed, positive
from jaxkern._regression.posing import pose
from jaxkern.solvers._problem import Problem

_FIRST_LENGTHS, _FIRST_SPREAD, _TRIAL_STEPS = (1.0, 0.1), 0.5, 8


class _Rung(NamedTuple):
    shared: float
    apart: float
    price: float  # The gain in log posterior, for each column, that pays for the wider prior.
    steps: int


_LADDER = (_Rung(1.0, 0.0, 0.35, 25), _Rung(4.0, 0.0, 0.5, 40), _Rung(2.0, 1.0, 2.0, 80))


class Choice(NamedTuple):
    """A kernel and a penalty in the units of the data."""

    kernel: Kernel
    penalty: float
    units: np.ndarray  # The deviation of each output, over that which the kernel assumes.
    history: list[float]


class _Fitted(NamedTuple):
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
    family, penalty, history = _climb(
        inputs.values.astype(dtype),
        outputs.values.astype(dtype),
        None if weights is None else weights / usual_weight,
    )
    lengthscales = np.tile(scales, (2, 1))
    lengthscales[:, inputs.varies] *= np.asarray(family.lengthscales())
    kernel = smooth_plus_rough(variance * np.asarray(family.amplitudes, float), lengthscales)
    penalty += float(family.least_penalty(dtype))
    return Choice(kernel, variance * usual_weight * penalty, units, history)


def _climb(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> _Fitted:
    options = () if weights is None else ("weights",)

    def improve(start: _Fitted, steps: int) -> _Fitted:
        setting = Setting(start.family, positive(start.penalty), 0.0, None)
        problem = pose(start.family, X, y, 0.0, weights)
        history, (*_, best) = search(setting, problem, negative_log_posterior, options, steps=steps)
        assert isinstance(best.kernel, Family)
        return _Fitted(best.kernel, float(best.penalty), start.history + history)

    columns = X.shape[1]
    starts = [Family.start(columns, length, _FIRST_SPREAD) for length in _FIRST_LENGTHS]
    trials = [improve(_Fitted(family, 0.1, []), _TRIAL_STEPS) for family in starts]
    best = improve(min(trials, key=lambda trial: trial.value), 25)
    for rung in _LADDER:
        family = best.family.with_spread(rung.shared, rung.apart)
        wider = improve(best._replace(family=family), rung.steps)
        if best.value - wider.value > rung.price * columns:
            best = wider
        elif rung is _LADDER[0]:  # The columns are alike, or the data too few to tell.
            break
    return best
