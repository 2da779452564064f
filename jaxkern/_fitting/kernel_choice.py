"""The kernel that `fit` learns."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from jaxkern._core.kernel import Kernel
from jaxkern._fitting.units import Standardized, as_table
from jaxkern._kernels.matern import matern
from jaxkern._learning.learn import learn
from jaxkern._points.conversion import Numbers
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Points

_MOST_ROWS = 2000


class Choice(NamedTuple):
    """A kernel and a penalty in the units of the data."""

    kernel: Kernel
    penalty: float
    units: np.ndarray  # The deviation of each output, over that which the kernel assumes.
    history: Any


def choose_kernel(X: Points, y: Numbers, key: Array | None, progress: bool | None) -> Choice:
    dtype = working_dtype((X, y))
    inputs, outputs = Standardized.of(as_table(X)), Standardized.of(as_table(y))
    start = 1.0 * matern(2.5, np.full(inputs.values.shape[1], 3.0))
    model = learn(
        start, inputs.values.astype(dtype), outputs.values.astype(dtype), progress=progress
    )
    variance = np.mean(outputs.deviation**2)
    kernel = (
        variance
        * model.kernel.scale
        * matern(2.5, model.kernel.kernel.lengthscale * inputs.deviation)
    )
    return Choice(
        kernel, variance * model.penalty, outputs.deviation / np.sqrt(variance), model.history
    )
