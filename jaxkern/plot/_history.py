"""The course of learning."""

from typing import Any

import numpy as np

from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._model.model import Model
from jaxkern.plot._axes import axes

_WIDE_RANGE = 1e4


def history(model: Any, *, ax: Any = None) -> Any:
    """Draw `model.history` against the step, and mark the best step.

    `model` is a `Model` or a `Classifier`. Positive values that span more than four powers of ten,
    such as the residuals of `pde.solve`, get a logarithmic axis.

    >>> learned = jk.learn(jk.gaussian(), [0.0, 1.0, 2.0], [0.0, 1.0, 1.5], steps=5)
    >>> jk.plot.history(learned).get_xlabel()
    'step'
    """
    model = model.model if isinstance(model, Classifier) else model
    if not isinstance(model, Model) or model.history is None or not len(model.history):
        raise InputError(
            "There is no history to draw. It needs a model that took steps in learn, fit, "
            "classify or pde.solve; ridge takes none."
        )
    values, ax = np.asarray(model.history), axes(ax)
    best = np.nanargmin(values)
    ax.plot(values, ".-", label="each step")
    ax.plot(best, values[best], "o", color="C3", label=f"best: {values[best]:.6g}")
    if 0 < _WIDE_RANGE * values[best] < np.nanmax(values):
        ax.set_yscale("log")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="step", ylabel="objective")
    ax.legend()
    return ax
