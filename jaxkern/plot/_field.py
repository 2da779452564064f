"""Models over two columns."""

from typing import Any

import numpy as np

from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._measurements.function import Function
from jaxkern._model.model import Model
from jaxkern.plot._axes import axes
from jaxkern.plot._view import View, values_at

_GRID, _LEVELS = 100, 20
_BETWEEN_ARROWS = 5  # In steps of the grid.


def field(
    model: Any,
    X: Any = None,
    *,
    columns: Any = None,
    output: int | tuple[int, int] | None = None,
    deviation: bool = False,
    ax: Any = None,
) -> Any:
    """Draw the prediction over a plane as filled contours, with a colour bar.

    A vector field gets arrows, over the contours of their length. That is a function, or a model
    of a matrix kernel, with as many outputs as its points have columns.

    Args:
        model: A `Model`; a `Classifier`, for its most probable class; or a JAX function of a point.
        X: Points whose bounding box is drawn, such as `[low_corner, high_corner]`. By default the
            training points.
        columns: For points of more columns, the positions or names of the two to draw over. The
            others are held at their medians or commonest categories.
        output: Which of several outputs to draw; for a classifier, the probability of the class
            at this position of `classes`. A pair is drawn as arrows.
        deviation: Whether to draw the posterior standard deviation instead.
        ax: Matplotlib axes, or `None` for a new figure.

    >>> fitted = jk.ridge(jk.gaussian(), [[0, 0], [1, 2]], [1.0, 2.0], 0.1)
    >>> jk.plot.field(fitted).get_ylabel()
    'x[1]'
    """
    view = View.of(model, X)
    places = view.places(columns, 2, "columns")
    coordinates, grid = view.grid(places, _GRID)
    across, up = map(view.shown, places, coordinates)
    if deviation and not isinstance(model, Model):
        raise InputError(f"Only a Model has a deviation, and this is a {type(model).__name__}.")
    values = values_at(model, grid, deviation=deviation).reshape(*across.shape, -1)
    outputs, is_classifier = values.shape[-1], isinstance(model, Classifier)
    is_vector = model.kernel.is_matrix if isinstance(model, Model | Function) else not is_classifier
    chosen = [] if output is None else np.ravel(output).tolist()
    if output is None and is_vector and outputs == len(view.names):
        chosen = places
    counts = (0, 1) if is_classifier or outputs == 1 else (1, 2)
    if len(chosen) not in counts or not all(number in range(outputs) for number in chosen):
        pair = ", or a pair of them for arrows" if 2 in counts else ""
        raise InputError(
            f"Choose one of the {outputs} outputs by output=, from 0{pair}; not {output}."
        )
    chosen = [int(number) for number in chosen]

    ax = axes(ax)
    if is_classifier and output is None:
        for number, label in enumerate(model.classes):
            lead = values[..., number] - np.delete(values, number, axis=-1).max(axis=-1)
            ax.contourf(across, up, lead, [0, 2], colors=[f"C{number}"], alpha=0.5)
            ax.fill([], [], color=f"C{number}", alpha=0.5, label=str(label))
        ax.legend(title="class")
    elif len(chosen) == 2:
        image = ax.contourf(across, up, np.linalg.norm(values[..., chosen], axis=-1), _LEVELS)
        ax.figure.colorbar(image, ax=ax, label="standard deviation" if deviation else "length")
        vectors = values_at(model, grid).reshape(values.shape) if deviation else values
        _arrows(ax, across, up, vectors[..., chosen])
    else:
        image = ax.contourf(across, up, values[..., chosen[0] if chosen else 0], _LEVELS)
        quantity = "prediction" if isinstance(model, Model) else "value"
        if is_classifier:
            quantity = f"probability of {model.classes[chosen[0]]}"
        ax.figure.colorbar(image, ax=ax, label="standard deviation" if deviation else quantity)
    ax.set(xlabel=view.label(places[0], 2), ylabel=view.names[places[1]])
    for place, axis in zip(places, (ax.xaxis, ax.yaxis), strict=True):
        view.name_categories(place, axis)
    return ax


def _arrows(ax: Any, across: np.ndarray, up: np.ndarray, vectors: np.ndarray) -> None:
    some = (slice(_BETWEEN_ARROWS // 2, None, _BETWEEN_ARROWS),) * 2
    style = {"angles": "xy", "pivot": "middle", "color": "white"}
    ax.quiver(across[some], up[some], *np.moveaxis(vectors[some], -1, 0), **style)
