"""Regression with no choices to make."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._core.algebra import constant
from jaxkern._core.stored import Split, replace
from jaxkern._errors import InputError
from jaxkern._fitting.kernel_choice import choose_kernel
from jaxkern._points.sets import is_concrete
from jaxkern._regression.model import Model
from jaxkern._regression.posing import pose
from jaxkern._regression.ridge import solve
from jaxkern.solvers._progress import showing_progress


def fit(X: Any, y: Any, *, key: PRNGKeyArray | None = None, progress: bool | None = None) -> Model:
    """Choose a kernel, learn it and solve. The units of `X` and `y` make no difference.

    Args:
        X: n points made of numbers: an array, a data frame, or a tuple or dict of them.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        key: The source of the sample of rows on which a large problem learns its kernel.
        progress: Whether to show bars. `None` shows them on a terminal or in a notebook.

    >>> X = np.linspace(0, 6000, 30)
    >>> round(float(jk.fit(X, 50 * np.sin(X / 1000))(1571.0)))
    50
    """
    if not is_concrete((X, y)):
        raise InputError("fit cannot be traced. Inside jit or grad, use ridge and jk.objectives.")
    problem = pose(constant(), X, y, 0.0)
    choice = choose_kernel(problem.points, problem.targets, key, progress)
    mean = np.mean(np.asarray(problem.targets), axis=0, dtype=float)
    problem = replace(
        problem,
        kernel=choice.kernel,
        penalty=np.asarray(choice.penalty),
        mean=Split(np.asarray(mean)),
    )
    with showing_progress(progress):
        model = solve(problem, None)
    return replace(model, history=choice.history, _units=jnp.asarray(choice.units, problem.dtype))
