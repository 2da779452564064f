"""Models along one column."""

from typing import Any

import numpy as np

from jaxkern import rkhs
from jaxkern._core.function import Function
from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._regression.model import Model
from jaxkern._regression.posing import as_targets
from jaxkern.plot._axes import axes
from jaxkern.plot._view import View, training_values, values_at

_GRID = 600
_LONGEST_LABEL = 60


def model(model: Any, X: Any = None, y: Any = None, *, column: Any = None, ax: Any = None) -> Any:
    """Draw the prediction, a band of two posterior deviations without noise, and the data.

    Args:
        model: A `Model`; a `Classifier`, for its probabilities; or a function of a point.
        X: Points whose range the curve spans, such as `[0, 12]`. By default the training points.
        y: Targets at `X`, to show in place of the training data.
        column: For points of several columns, the position or name of the one to draw along. The
            others are held at their medians, and the training data are not shown.
        ax: Matplotlib axes, or `None` for a new figure.

    >>> ax = jk.plot.model(jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1), [-1, 3])
    >>> ax.get_legend_handles_labels()[1]
    ['model', 'two deviations', 'data']
    """
    view = View.of(model, X)
    places = view.places(None if column is None else [column], 1, "column")
    (along,), grid = view.grid(places, _GRID)
    curves, data = values_at(model, grid), _data(model, view, X, y)
    bands = 2 * np.sqrt(model.variance(grid)) if isinstance(model, Model) else None

    ax, is_single = axes(ax), curves.shape[1] == 1
    for output, name in enumerate(_output_names(model, curves.shape[1])):
        curve, shown = curves[:, output], lambda label, output=output: None if output else label
        colour = ax.plot(along, curve, label=name)[0].get_color()
        if bands is not None:
            band = bands.reshape(curves.shape)[:, output]
            style = {"color": colour, "alpha": 0.25, "linewidth": 0}
            ax.fill_between(
                along, curve - band, curve + band, label=shown("two deviations"), **style
            )
        if data is not None:
            x, targets = data[0][:, places[0]], data[1][:, output]
            size = np.clip(60 / np.sqrt(len(x)), 2, 8)
            ink = "black" if is_single else colour
            ax.plot(x, targets, ".", color=ink, markersize=size, label=shown("data"))
    if X is not None:
        margin = 0.02 * np.ptp(along)
        ax.set_xlim(along[0] - margin, along[-1] + margin)
    quantity = "probability" if isinstance(model, Classifier) else "y"
    ax.set(xlabel=view.label(places[0], 1), ylabel=quantity)
    ax.legend()
    return ax


def components(model: Any, X: Any = None, *, column: Any = None, ax: Any = None) -> Any:
    """Draw `jk.rkhs.components`: a curve for each term of the kernel. They add up to f − mean.

    `model` is a `Model` or a `jk.Function`. The other arguments are as for `jk.plot.model`.

    >>> fitted = jk.ridge(jk.linear() + jk.periodic(), [0.0, 0.4, 1.5], [0.0, 1.0, 2.0], 0.1)
    >>> jk.plot.components(fitted).get_legend_handles_labels()[1]
    ['linear()', 'periodic(period=1, lengthscale=1)']
    """
    if not isinstance(model, Model | Function):
        raise InputError(f"components needs a model or a jk.Function, not {type(model).__name__}.")
    view = View.of(model, X)
    places = view.places(None if column is None else [column], 1, "column")
    (along,), grid = view.grid(places, _GRID)
    ax = axes(ax)
    for part in rkhs.components(model.function if isinstance(model, Model) else model):
        name, curves = repr(part.kernel), values_at(part, grid)
        name = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
        for output, curve in enumerate(curves.T):
            ax.plot(along, curve, label=name + (f", output {output}" if len(curves.T) > 1 else ""))
    ax.set(xlabel=view.label(places[0], 1), ylabel="contribution")
    ax.legend(fontsize="small")
    return ax


def _output_names(model: Any, outputs: int) -> list[str]:
    if isinstance(model, Classifier):
        return list(map(str, model.classes))
    return ["model"] if outputs == 1 else [f"output {output}" for output in range(outputs)]


def _data(model: Any, view: View, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    if y is None:
        is_on_a_line = isinstance(model, Model) and len(view.names) == 1
        return training_values(model) if is_on_a_line else None
    if X is None or isinstance(model, Classifier):
        raise InputError("y is shown only with its points X, and not for a classifier.")
    return view.table, np.reshape(as_targets(y, "y", len(view.table), "X"), (len(view.table), -1))
