"""A kernel for standardised data, written in numbers that each have a standard normal prior."""

import abc
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._parameters.parameter import bounded
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Points
from jaxkern._runtime.tracing import array_module
from jaxkern.priors import normal

FIRST_LENGTHS = 1.0, 0.1  # Two starts: a smooth function, and a fast one.


class Units(NamedTuple):
    """What turns a kernel on standardised data into one on the data as given."""

    centre: Any = 0.0  # Of each column.
    scale: Any = 1.0
    variance: Any = 1.0
    labels: tuple[str, ...] | None = None

    def of_columns(self, columns: tuple[int, ...]) -> tuple[Any, Any]:
        """The centres and scales of these."""
        pick = lambda a: a[list(columns)] if np.ndim(a) else np.full(len(columns), a)
        return pick(self.centre), pick(self.scale)


class Family(Blockwise):
    """It is only learned. A model holds what `plain` gives, which is made of ordinary kernels."""

    @abc.abstractmethod
    def plain(self, units: Units) -> Kernel: ...

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        return cast(self.plain(Units()), working_dtype(X)).gram_entries(X, Z)

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return cast(self.plain(Units()), working_dtype(X)).gram_diagonal(X)


def log_normal(medians: Any, deviations: Any, z: Any) -> Any:
    """The values of these log-normal distributions that the standard normal `z` stands for."""
    xp = array_module(z)
    # As lists, since JAX remembers an array at the precision in which it first traced it.
    medians, deviations = (xp.asarray(np.asarray(a).tolist()) for a in (medians, deviations))
    return medians * xp.exp(deviations * z)


def standard(start: Any) -> Any:
    """Numbers to learn, under the standard normal prior."""
    return bounded(start, -math.inf, math.inf, prior=normal(0, 1))
