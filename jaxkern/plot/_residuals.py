"""The errors of the training rows, each predicted from the others."""

from typing import Any

import numpy as np

from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._model.model import Model, solved_of
from jaxkern._model.padding import lean
from jaxkern._points.precision import keeping
from jaxkern.plot._axes import axes


def residuals(model: Any, *, ax: Any = None) -> Any:
    """Draw the errors of `model.leave_one_out()`, in its deviations, against its predictions.

    About 19 in 20 should lie between the dashed lines, with no bend and no funnel. Rows of weight 0
    and censored rows are not drawn.

    >>> jk.plot.residuals(jk.ridge(jk.gaussian(), [0, 1, 2], [0.0, 1.0, 1.5], 0.1)).get_xlabel()
    'prediction from the other rows'
    """
    model = model.model if isinstance(model, Classifier) else model
    if not isinstance(model, Model):
        raise InputError(f"residuals needs a model or a classifier, not {type(model).__name__}.")
    with keeping(solved_of(model).problem.dtype):  # That of an estimator may be float64.
        left_out, problem = model.leave_one_out(), solved_of(lean(model)).problem
        moments = left_out.mean, left_out.variance
    rows, y = problem.present_rows(), np.asarray(problem.targets)
    if model.loss.takes_open_ends:
        rows, y = rows[y[rows, 0] == y[rows, 1]], y[:, :1]
    mean, variance = (np.reshape(np.asarray(values), y.shape)[rows] for values in moments)
    if not (np.isfinite(variance) & (variance > 0)).all():
        raise InputError(
            f"Under {model.loss} some rows have no finite deviation above 0. Plot y less "
            "model.leave_one_out().quantile(0.5)."
        )
    ax, crowd = axes(ax), np.sqrt(max(1, len(rows)))
    style = {"s": np.clip(30 / crowd, 1, 5) ** 2 * 3, "alpha": np.clip(15 / crowd, 0.1, 0.8)}
    for output, (x, error) in enumerate(
        zip(mean.T, ((y[rows] - mean) / variance**0.5).T, strict=True)
    ):
        ax.scatter(x, error, label=f"output {output}", linewidths=0, **style)
    for level in -2, 0, 2:
        ax.axhline(level, color="grey", linewidth=1, linestyle="--" if level else "-")
    ax.set(xlabel="prediction from the other rows", ylabel="error, in deviations")
    if y.shape[1] > 1:
        ax.legend()
    return ax
