"""Models along one column."""

import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxkern import rkhs
from jaxkern._data.arguments import as_targets
from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.function import Function
from jaxkern._model import queries
from jaxkern._model.model import Model, answer_at, solved_of, term_with_band
from jaxkern._points.sets import Points, take
from jaxkern._trends.anchoring import needed_degree
from jaxkern.losses import squared
from jaxkern.plot._axes import axes
from jaxkern.plot._view import View, training_values, values_at

_FEWEST_TICKS, _MOST_TICKS, _MOST_TICKS_OF_BAND = 600, 6000, 1000
_LONGEST_LABEL = 60


def model(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    column: Any = None,
    label: str = "model",
    level: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw the prediction, a band of two posterior deviations without noise, and the data.

    For classes and counts the curve is the probability or the rate, and its band is that of f
    carried over to those units. A loss with no likelihood has no band.

    Args:
        model: A `Model`; a `Classifier`, for its probabilities; or a JAX function of a point.
        X: Points whose range the curve spans, or just the ends of that range, such as `[0, 12]`. By
            default the training points.
        y: Targets at `X`, to show in place of the training data.
        column: For points of several columns, the position or name of the one to draw along. The
            others are held at their medians or commonest categories, and the training data are
            not shown.
        label: The name of the curve in the legend, if there is one output.
        level: If given, the band is `model.predictive(X).interval(level)`, noise included.
        ax: Matplotlib axes, or `None` for a new figure.

    >>> ax = jk.plot.model(jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1), [-1, 3])
    >>> ax.get_legend_handles_labels()[1]
    ['model', 'two deviations', 'data']
    """
    view, place, along, grid = _line(model, X, column)
    curves, data = values_at(model, grid), _data(model, view, X, y)
    bands, band_name = None, "two deviations" if level is None else f"{level:.0%} of observations"
    if isinstance(model, Model):
        curves, bands = _with_bands(model, curves, along, grid, level)
    elif level is not None:
        raise InputError("level is for a Model, whose predictive distribution it draws.")

    ax, is_single = axes(ax), curves.shape[1] == 1
    once = lambda name: None if name in ax.get_legend_handles_labels()[1] else name
    shown = view.shown(place, along)
    for output, name in enumerate(_output_names(model, label, curves.shape[1])):
        curve = curves[:, output]
        colour = ax.plot(shown, curve, label=name, zorder=3)[0].get_color()
        if bands is not None:
            style = {"color": colour, "alpha": 0.25, "linewidth": 0, "zorder": 2.5}
            ax.fill_between(shown, *bands[:, :, output], label=once(band_name), **style)
        if data is not None:
            x, targets = data[0][:, place], data[1][:, output]
            is_in_view = (along[0] <= x) & (x <= along[-1]) & ~np.isnan(targets)
            crowd = np.sqrt(max(1, is_in_view.sum()))
            style = {"markersize": np.clip(60 / crowd, 2, 8), "alpha": np.clip(25 / crowd, 0.1, 1)}
            style["color"] = "black" if is_single else colour
            ax.plot(
                view.shown(place, x[is_in_view]),
                targets[is_in_view],
                ".",
                label=once("data"),
                **style,
            )
    quantity = "probability" if isinstance(model, Classifier) else "y"
    ax.set(xlabel=view.label(place, 1), ylabel=quantity)
    view.name_categories(place, ax.xaxis)
    ax.legend()
    return ax


def components(model: Any, X: Any = None, *, column: Any = None, ax: Any = None) -> Any:
    """Draw `jk.rkhs.components`: a curve for each term of the kernel. They add up to f − mean.

    `model` is a `Model` or a `jk.Function`. Each term of a model has a band of two posterior
    deviations, unless its loss has no likelihood or it is `polyharmonic`. The other arguments are
    as for `jk.plot.model`.

    >>> fitted = jk.ridge(jk.linear() + jk.periodic(), [0.0, 0.4, 1.5], [0.0, 1.0, 2.0], 0.1)
    >>> jk.plot.components(fitted).get_legend_handles_labels()[1]
    ['linear()', 'periodic(1, 1)']
    """
    if not isinstance(model, Model | Function):
        raise InputError(f"components needs a model or a jk.Function, not {type(model).__name__}.")
    view, place, along, grid = _line(model, X, column)
    ax = axes(ax)
    shown = view.shown(place, along)
    whole: Any = model
    has_bands = isinstance(model, Model) and model.loss.has_likelihood
    for i, part in enumerate(rkhs.components(getattr(whole, "function", whole))):
        name, curves, bands = _short_formula(part.kernel), values_at(part, grid), None
        if has_bands and needed_degree(part.kernel) < 0:
            bands = _band_of_f(term_with_band(whole.component(i)), curves, along, grid)[1]
        for output, curve in enumerate(curves.T):
            label = name + (f", output {output}" if len(curves.T) > 1 else "")
            colour = ax.plot(shown, curve, label=label)[0].get_color()
            if bands is not None:
                ax.fill_between(shown, *bands[:, :, output], color=colour, alpha=0.2, linewidth=0)
    ax.set(xlabel=view.label(place, 1), ylabel="contribution")
    view.name_categories(place, ax.xaxis)
    ax.legend(fontsize="small")
    return ax


def _line(model: Any, X: Any, column: Any) -> tuple[View, int, np.ndarray, Points]:
    """The view, the column to draw along, its ticks, and their points."""
    is_range = column is not None and _is_flat(X)
    view = View.of(model, None if is_range else X)
    (place,) = view.places(None if column is None else [column], 1, "column")
    ends = view.ends(place, X) if is_range else None
    ticks = np.clip(2 * view.detail, _FEWEST_TICKS, _MOST_TICKS)
    (along,), grid = view.grid([place], ticks, ends)
    return view, place, along, grid


def _is_flat(X: Any) -> bool:
    return not isinstance(X, dict) and np.ndim(X) == 1


def _with_bands(
    model: Model, f: np.ndarray, along: np.ndarray, grid: Points, level: float | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The curves in the units of y, and the two edges of their bands."""
    loss = solved_of(model).problem.loss or squared()
    if level is None and not loss.has_likelihood:
        return f, None
    (rows, filled), curves = _thinned(along), loss.response(f, f)
    if level is not None:
        ends = np.reshape(model.predictive(take(grid, rows)).interval(level), (2, len(rows), -1))
        return curves, np.stack([curves + filled(end - curves[rows]) for end in ends])
    centre, edges = _band_of_f(model, f, along, grid)
    return curves, np.stack([loss.response(edge, centre) for edge in edges])


def _thinned(along: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """A variance costs far more than a prediction, so on a fine grid it is interpolated."""
    rows = np.linspace(0, len(along) - 1, min(len(along), _MOST_TICKS_OF_BAND), dtype=int)
    return rows, lambda table: np.stack([np.interp(along, along[rows], c) for c in table.T], axis=1)


def _band_of_f(
    model: Model, f: np.ndarray, along: np.ndarray, grid: Points
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean, and two deviations to each side of it."""
    rows, filled = _thinned(along)
    widths = filled(2 * values_at(model, take(grid, rows), deviation=True))
    centre = f + filled(
        np.reshape(answer_at(model, queries.posterior_mean, take(grid, rows)), f[rows].shape)
        - f[rows]
    )
    return centre, np.stack([centre - widths, centre + widths])


def _short_formula(k: Kernel) -> str:
    text = re.sub(r"\d+\.\d+(e[+-]\d+)?", lambda number: f"{float(number[0]):.3g}", repr(k))
    return textwrap.shorten(re.sub(r"\w+=", "", text), _LONGEST_LABEL, placeholder=" …")


def _output_names(model: Any, label: str, outputs: int) -> list[str]:
    if isinstance(model, Classifier):
        return list(map(str, model.classes))
    return [label] if outputs == 1 else [f"output {output}" for output in range(outputs)]


def _data(model: Any, view: View, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    if y is None:
        is_on_a_line = isinstance(model, Model) and len(view.names) == 1
        return training_values(model) if is_on_a_line else None
    if X is None or isinstance(model, Classifier) or (_is_flat(X) and len(view.names) > 1):
        raise InputError("y is shown only with its whole points X, and not for a classifier.")
    return view.table, np.reshape(as_targets(y, "y", len(view.table), "X"), (len(view.table), -1))
