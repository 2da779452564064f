"""The uncertainty of the kernel's parameters, which on few rows is much of the error."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._fitting.search import Fitted, objective_for
from jaxkern._kernel.base import Kernel
from jaxkern._learning.objective import value_and_gradient
from jaxkern._model.predictive import ParameterDraws
from jaxkern._runtime.padding import to_device, to_host

MOST_ROWS = 100  # With more, the parameters are known well enough to leave the intervals alone.
_MOST_PARAMETERS = 200
_PAIRS, _STEP = 16, 0.05


def parameter_draws(
    fitted: Fitted, unscaled: Callable[[Fitted], tuple[Kernel, float]]
) -> ParameterDraws | None:
    """Pairs of opposite draws from Laplace's approximation to the posterior of the parameters.

    Each has a standard normal prior, so no direction is given less precision than that.
    """
    objective = objective_for(fitted.problem)._replace(floor=np.zeros((), jnp.result_type(float)))
    best = np.asarray(objective.position(objective.start))
    if len(best) > _MOST_PARAMETERS:
        return None
    # Differences of the gradient use the program that the search compiled.
    slope = lambda step: np.asarray(value_and_gradient(objective, best + step)[1], float)
    steps = _STEP * np.eye(len(best), dtype=best.dtype)
    hessian = np.nan_to_num([slope(step) - slope(-step) for step in steps]) / (2 * _STEP)
    precisions, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    root = (axes * np.maximum(precisions, 1) ** -0.5) @ axes.T
    offsets = np.random.default_rng(0).normal(size=(_PAIRS, len(best))) @ root

    def drawn(offset: np.ndarray) -> tuple[Kernel, float]:
        problem = objective.at(objective.free((best + offset).astype(best.dtype)))[0]
        return unscaled(fitted._replace(problem=problem))

    each: Any = to_host(list(map(drawn, [*offsets, *-offsets])))
    kernels, penalties = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    return to_device(ParameterDraws(kernels, penalties / unscaled(fitted)[1]))
