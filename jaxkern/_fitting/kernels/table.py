"""The prior on the kernel of a table that has categories, dates or gaps.

The logarithms of the lengthscales scatter normally about a level that is learned. That one prior
holds the columns of a small table together, and lets those of a large one go their own ways.
"""

import math
from typing import Any

import equinox as eqx
import numpy as np

from jaxkern._fitting.kernels.family import Family, Units, log_normal, standard
from jaxkern._fitting.kernels.mixed import Mixed
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import fixed, positive
from jaxkern._runtime.tracing import array_module

# The standard deviations of the logarithms.
_AMPLITUDE, _LEVEL, _SHIFT, _SLOPE = 2.0, 1.5, 1.0, 1.0
_USUAL_AMPLITUDES = np.array([0.7, 0.2, 0.2, 0.3])  # Matérn 3/2, Matérn ½, linear, constant.
_LEVELS = np.linspace(0, 1, 65)


class TableFamily(Family):
    """`Mixed`, plus a constant."""

    amplitudes: Any
    level: Any
    shifts: Any
    slopes: Any
    quantiles: Any
    ranks: Any
    numbers: tuple[int, ...] = eqx.field(static=True)
    codes: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def start(
        cls, X: np.ndarray, numbers: tuple[int, ...], codes: tuple[int, ...]
    ) -> "TableFamily":
        """With lengthscales of about the usual distance between two rows."""
        pairs = np.reshape([_ranked(X[:, j]) for j in numbers], (len(numbers), 2, len(_LEVELS)))
        sizes = 4, (), 2 * len(numbers) + len(codes), len(numbers) + len(codes)
        free = (standard(np.zeros(size)) for size in sizes)
        fields: Any = *free, fixed(pairs[:, 0]), fixed(pairs[:, 1]), numbers, codes
        return cls(*fields)

    def plain(self, units: Units) -> Kernel:
        xp = array_module(self)
        free = self.amplitudes, self.level, self.shifts, self.slopes
        amplitudes, level, shifts, slopes = (xp.asarray(a, float) for a in free)
        amplitudes = units.variance * log_normal(_USUAL_AMPLITUDES, _AMPLITUDE, amplitudes)
        lengths = math.sqrt(len(shifts)) * xp.exp(_LEVEL * level + _SHIFT * shifts)
        slopes = xp.sqrt(amplitudes[2] / len(slopes)) * xp.exp(_SLOPE * slopes)
        learned = map(positive, (amplitudes[:2], lengths, slopes))
        maps = map(fixed, (*units.of_columns(self.numbers), self.quantiles, self.ranks))
        fields: Any = *learned, self.numbers, self.codes, units.labels, *maps
        return Mixed(*fields) + amplitudes[3] * constant()


def _ranked(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles of a column, and their standardised ranks. Ties share their middle rank."""
    ordered, quantiles = np.sort(values), np.quantile(values, _LEVELS, method="nearest")
    ranks = sum(np.searchsorted(ordered, quantiles, side) for side in ("left", "right"))
    every = np.interp(values, quantiles, ranks)
    return quantiles, (ranks - every.mean()) / (every.std() or 1)
