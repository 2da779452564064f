"""From the user's problem to a standardised one, and from what is learned on that back."""

from typing import Any, NamedTuple

import numpy as np

from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._fitting.kernels.family import Units
from jaxkern._fitting.outliers import weights_of
from jaxkern._fitting.reading import Layout
from jaxkern._fitting.repeats import without_copies
from jaxkern._fitting.search import (
    Calendar,
    Fitted,
)
from jaxkern._fitting.units import Standardized, as_table, is_wild
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel
from jaxkern._model.predictive import ParameterDraws
from jaxkern._points.sets import take
from jaxkern.losses._base import Loss


class Choice(NamedTuple):
    kernel: Kernel
    penalty: float
    loss: Loss | None
    units: np.ndarray  # The deviation of each output, over that which the kernel assumes.
    history: list[float]
    family: Any = None
    draws: ParameterDraws | None = None


class Scaled(NamedTuple):
    """A problem, and the scales that standardise it."""

    problem: Problem
    layout: Layout
    inputs: Standardized
    outputs: Standardized
    codes: tuple[int, ...]
    weight: float

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray, layout: Layout) -> "Scaled":
        inputs = Standardized.of(problem.points, rows, is_robust=True)
        features = [] if layout.encoding is None else layout.encoding.features
        codes = tuple(j for j, f in enumerate(features) if f.is_category and inputs.deviation[j])
        # The spikes of a series are part of it, where a table's wild targets may be mistakes.
        is_usual_target = ~is_wild(y := _latent(problem, rows)) | (len(inputs.centre) == 1)
        outputs = Standardized.of(y, np.flatnonzero(is_usual_target))
        weight = weights_of(problem)[rows].mean()
        found, limits = (
            cls(problem, layout, inputs, outputs, codes, float(weight)),
            np.finfo(problem.dtype),
        )
        if found.variance and not limits.tiny**0.8 < found.variance < limits.max**0.8:
            raise InputError(
                f"The variance of y, {found.variance:.2g}, is out of the reach of {limits.dtype}. "
                "Rescale y."
            )
        return found

    @property
    def variance(self) -> float:
        return float(np.mean(self.outputs.deviation**2))

    @property
    def numbers(self) -> tuple[int, ...]:
        varying = np.flatnonzero(self.inputs.deviation).tolist()
        return tuple(j for j in varying if j not in self.codes)

    def units(self) -> np.ndarray:
        if not self.variance or self.problem.loss is not None:
            return np.ones_like(self.outputs.deviation)
        return self.outputs.deviation / np.sqrt(self.variance)

    def calendar(self) -> Calendar | None:
        if self.layout.time is None:
            return None
        time, column = self.layout.time
        start = np.timedelta64(int(column.middle), "us") / np.timedelta64(1, "D")
        return Calendar(1 / self.inputs.deviation[time], start + self.inputs.centre[time])

    def targets(self, problem: Problem, rows: np.ndarray) -> np.ndarray:
        return self.outputs(_latent(problem, rows))[:, self.outputs.deviation > 0]

    def sample(self, rows: np.ndarray) -> Problem:
        """The standardised least-squares problem on these rows."""
        problem, dtype = self.problem, self.problem.dtype
        X = self.inputs(take(problem.points, rows))
        y = self.targets(problem, rows)
        weights = None if problem.weights is None else np.asarray(problem.weights, float)[rows]
        weights = without_copies(X, y, weights)
        weights = None if weights is None else weights / self.weight
        errors = problem.data.errors
        errors = None if errors is None else np.asarray(errors)[rows] / np.sqrt(self.variance)
        return as_problem(constant(), X.astype(dtype), y.astype(dtype), 0.0, weights, errors=errors)

    def unscaled(self, fitted: Fitted, variance: Any = None) -> tuple[Kernel, float]:
        """The kernel and the penalty in the units of the data."""
        variance = self.variance if variance is None else variance
        units = Units(self.inputs.centre, self.inputs.scales(), variance, self.layout.labels)
        return fitted.family.plain(units), variance * self.weight * float(fitted.problem.penalty)

    def choice(self, fitted: Fitted, loss: Loss | None, variance: Any = None) -> Choice:
        k, penalty = self.unscaled(fitted, variance)
        return Choice(k, penalty, loss, self.units(), fitted.history, fitted.family)


def _latent(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """The targets in the units of f. Under a loss, outliers are pulled in."""
    y: Any = as_table(take(problem.targets, rows))
    if problem.loss is None:
        return y
    latent = np.asarray(problem.loss.latent(y), np.float64)
    low, high = np.quantile(latent, [0.1, 0.9], axis=0)
    return np.where(low < high, np.clip(latent, 2 * low - high, 2 * high - low), latent)
