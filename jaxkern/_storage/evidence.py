"""A few values that a user's own code gave on saving. They tell whether `like` is that code."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._core.compilation import compiled
from jaxkern._core.evaluation import gram_matrix
from jaxkern._core.function import Function
from jaxkern._core.kernel import Kernel
from jaxkern._fitting.classify import Classifier
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, take
from jaxkern._regression.model import Model
from jaxkern.control._controller import Controller
from jaxkern.solvers._problem import mean_values

_ROWS = 16
_TOLERANCE = {4: 1e-3, 8: 1e-6}  # Of the largest value, by the size of a float.


def evidence(thing: Any) -> list[Array]:
    """Nothing for a thing, such as a kernel, that has no points to be tried on."""
    match thing:
        case Classifier():
            return evidence(thing.model)
        case Controller():
            plant, x = thing._plant, thing._region[1]
            control = jnp.ones(len(plant.control_cost), x.dtype)
            return [*evidence(thing._model), plant.velocity(x, control), plant.cost(x, control)]
        case Model() if not thing.report.ok.ndim:  # Not a batch from `vmap`.
            sample, outputs = _sample(thing.points), len(thing._units)
            return _values(thing.kernel, thing.mean, sample, outputs, thing._dtype)
        case Function():
            return [_values(thing.kernel, 0, _sample(X), 1, a.dtype)[0] for X, a in thing._pieces]
    return []


def agree(saved: np.ndarray, found: Array) -> bool:
    slack = _TOLERANCE[saved.dtype.itemsize] * np.abs(saved[np.isfinite(saved)]).max(initial=0)
    return saved.shape == found.shape and np.allclose(found, saved, 0, slack, equal_nan=True)


def _sample(X: Points) -> Points:
    rows = min(_ROWS, count(X))
    return take(X, np.arange(rows) * (count(X) - 1) // max(rows - 1, 1))


@compiled
def _values(k: Kernel, mean: Any, X: Points, outputs: int, dtype: np.dtype) -> list[Array]:
    k, mean, X = cast((k, mean, X), dtype)
    return [gram_matrix(k, X, None, dtype), mean_values(mean, X, outputs, dtype)]
