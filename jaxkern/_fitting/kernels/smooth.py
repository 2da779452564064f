"""The kernel for columns of numbers: a smooth part, a rough part and a linear one.

The logarithms of the lengthscales scatter normally about a level that is learned. A narrow spread
holds the columns of a small table together, and a wide one lets each go its own way.
"""

import math
from typing import Any

import equinox as eqx
import numpy as np

from jaxkern._catalogue.dot_product import linear
from jaxkern._catalogue.matern import matern
from jaxkern._catalogue.radial import gaussian
from jaxkern._fitting.kernels.columns import ClippedColumns, Columns
from jaxkern._fitting.kernels.family import FIRST_LENGTHS, Family, Units, log_normal, standard
from jaxkern._fitting.units import is_usual
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import replace
from jaxkern._runtime.tracing import array_module

# The standard deviations of the logarithms.
_AMPLITUDE, _LEVEL = 2.0, 2.0
_FIRST_SPREADS = 0.3, 0.3
_TERM_LENGTHS = np.array([1.0, 0.3])  # Started alike, one of the two terms tends to fall idle.
_USUAL_AMPLITUDES = np.array([0.5, 0.5, 0.1])
_MOST_COLUMNS_FAST = 4  # In more columns, no sample resolves a fast function.
_SKEWED, _IDLE = 0.5, 4.0
_WIDTHS, _STRAIGHT = np.logspace(1, -4, 21), 10.0  # In deviations of the column.
_QUANTILES = np.linspace(0, 1, 17)


class SmoothFamily(Family):
    """A Gaussian plus a Matérn 3/2 plus a linear kernel."""

    amplitudes: Any
    levels: Any  # Of the lengthscales of the first two terms.
    shifts: Any  # For each column: what both terms share, and what tells them apart.
    spreads: Any  # The deviations of the two shifts. As data, all share one program.
    centres: Any
    widths: Any
    quantiles: Any
    numbers: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def starts(cls, X: np.ndarray, numbers: tuple[int, ...]) -> list["SmoothFamily"]:
        """The first has lengthscales of about the usual distance between two rows."""
        usual = [X[is_usual(X[:, [j]])[:, 0], j] for j in numbers]
        centres, widths = np.reshape(list(map(_bend, usual)), (-1, 2)).T
        quantiles = [np.quantile(v, _QUANTILES) if np.ptp(v) else _QUANTILES for v in usual]
        table = np.reshape(quantiles, (len(numbers), len(_QUANTILES)))
        lengths = FIRST_LENGTHS[: 1 + (len(numbers) <= _MOST_COLUMNS_FAST)]
        levels = np.log(np.outer(lengths, _TERM_LENGTHS)) / _LEVEL
        known = map(fixed, (np.array(_FIRST_SPREADS), centres, widths, table))
        rest: Any = standard(np.zeros((2, len(numbers)))), *known, numbers
        return [cls(standard(np.zeros(3)), standard(own), *rest) for own in levels]

    def with_spreads(self, shared: float, apart: float) -> "SmoothFamily":
        """The same kernel under another prior."""
        ratios = np.asarray(self.spreads) / [shared, apart]
        shifts, spreads = np.asarray(self.shifts) * ratios[:, None], np.array([shared, apart])
        return replace(self, shifts=standard(shifts), spreads=fixed(spreads))

    @property
    def is_rough_term_idle(self) -> bool:
        """Whether its lengthscales have drifted so far past the Gaussian's that it is smooth."""
        smooth, rough = _LEVEL * np.asarray(self.levels)
        return bool(rough - smooth > math.log(_IDLE))

    def with_rough_term(self, amplitude: float) -> "SmoothFamily":
        """With that term started again, at the lengthscales of the Gaussian."""
        amplitudes = np.array(self.amplitudes)
        amplitudes[1] = math.log(amplitude / _USUAL_AMPLITUDES[1]) / _AMPLITUDE
        levels = np.repeat(np.asarray(self.levels)[0], 2)
        return replace(self, amplitudes=standard(amplitudes), levels=standard(levels))

    def plain(self, units: Units) -> Kernel:
        xp = array_module(self)
        given = self.amplitudes, self.levels, self.shifts, self.centres, self.widths, self.quantiles
        amplitudes, levels, shifts, centres, widths, quantiles = (
            xp.asarray(a, float) for a in given
        )
        amplitudes = units.variance * log_normal(_USUAL_AMPLITUDES, _AMPLITUDE, amplitudes)
        (centre, scale), d = units.of_columns(self.numbers), len(self.numbers)
        shared, apart = xp.asarray(self.spreads, float)[:, None] * shifts
        logs = _LEVEL * levels[:, None] + xp.stack([shared + apart, shared - apart])
        lengths = math.sqrt(d) * xp.exp(logs)

        bent = xp.arcsinh((quantiles - centres[:, None]) / widths[:, None])
        gains = xp.std(quantiles, axis=1) / xp.std(bent, axis=1)  # A lengthscale keeps its units.
        bends = map(fixed, (centre + scale * centres, scale * widths, scale * gains))
        place: Any = self.numbers, units.labels, *bends

        reach = 2 * xp.maximum(xp.abs(quantiles).max(axis=1), 3)
        clips = map(fixed, (centre, scale * reach, reach / math.sqrt(d)))
        return (
            amplitudes[0] * Columns(gaussian(scale * lengths[0]), *place)
            + amplitudes[1] * Columns(matern(1.5, scale * lengths[1]), *place)
            + amplitudes[2] * ClippedColumns(linear(), self.numbers, None, *clips)
        )


def _bend(values: np.ndarray) -> tuple[float, float]:
    """The centre and the width of the mildest asinh that takes away most of a column's skew."""
    # Ties count once. No bend spreads them, and trying to would flatten all the other values.
    values = np.unique(values)
    if np.ptp(values) == 0 or abs(skew := _skew(values)) < _SKEWED:
        return 0.0, _STRAIGHT
    centre = values.min() if skew > 0 else values.max()
    skews = np.abs(_skew(np.arcsinh((values[:, None] - centre) / _WIDTHS)))
    return centre, _WIDTHS[np.argmax(skews <= max(_SKEWED, 1.1 * skews.min()))]


def _skew(values: np.ndarray) -> Any:
    """Of each column. Importing `scipy.stats` would take a sixth of a first `fit`."""
    return np.mean((values - values.mean(axis=0)) ** 3, axis=0) / values.std(axis=0) ** 3
