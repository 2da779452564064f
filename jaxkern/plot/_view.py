"""The points that a picture covers, and the data that it shows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._fitting.units import as_table, from_table
from jaxkern._measurements.function import Function
from jaxkern._measurements.sets import Measurements
from jaxkern._points.conversion import as_points
from jaxkern._points.encoding import Encoding
from jaxkern._points.frames import column_names, match_columns
from jaxkern._points.sets import Points, conform, count, is_point_set, parts
from jaxkern._regression.model import Model
from jaxkern._regression.rows import Rows
from jaxkern._runtime.arithmetic import dot
from jaxkern.solvers import Nystrom
from jaxkern.solvers._posterior import ExactPosterior
from jaxkern.solvers._problem import mean_values


class View(NamedTuple):
    """Points as a table of all their numbers, with the names of its columns."""

    table: Float[np.ndarray, "n d"]
    names: list[str]
    template: Points
    detail: int  # The number of training points, which bounds how fine a model can be.
    encoding: Encoding | None = None

    @classmethod
    def of(cls, thing: Any, X: Any) -> "View":
        """`X`, laid out as the points of `thing`; by default, those points."""
        owner = thing.model if isinstance(thing, Classifier) else thing
        if isinstance(owner, Model | Function):
            sets = [kind.points for kind in Measurements.of(owner.points).kinds]
            columns = owner._columns
        elif callable(owner) and X is not None:
            sets, columns = [as_points(X)], column_names(X)
        else:
            raise InputError(
                "A plot needs a model, a classifier or a jk.Function, or else any function of a "
                f"point with the points X to cover; not a {type(thing).__name__} alone."
            )
        template, detail = sets[0], sum(map(count, sets))
        if any(map(is_point_set, parts(template))):
            raise InputError("Strings and graphs have no axis to draw along. Plot the predictions.")
        if (encoding := getattr(owner, "_encoding", None)) is not None:
            X = None if X is None else encoding(X)
            columns = (tuple(feature.label for feature in encoding.features),)
        if X is not None:
            given = match_columns(as_points(X), column_names(X), columns, "X")
            sets = [conform(given, template, "X", "the training data")]
        table = np.vstack(list(map(as_table, sets)))
        return cls(table, _names(template, columns, table.shape[1]), template, detail, encoding)

    def places(self, columns: Any, number: int, argument: str) -> list[int]:
        """The positions of the columns to draw along, which are given by position or by name."""
        if columns is None and len(self.names) == number:
            return list(range(number))
        chosen = [] if columns is None else np.ravel(np.array(columns, object)).tolist()
        known = range(-len(self.names), len(self.names))
        places = [self.names.index(c) if c in self.names else c for c in chosen]
        if all(p in known for p in places) and len({p % len(self.names) for p in places}) == number:
            return [place % len(self.names) for place in places]
        raise InputError(
            f"This plot draws along {number} of the {len(self.names)} columns {self.names}, so "
            f"{argument}= must choose that many, by position or name. jk.plot.model draws along "
            "one, and jk.plot.field along two."
        )

    def grid(
        self, places: list[int], size: int, ends: Any = None
    ) -> tuple[list[np.ndarray], Points]:
        """Even coordinates over these columns, and their points, with other columns at medians."""
        low, high = self.table.min(axis=0), self.table.max(axis=0)
        if ends is not None:
            low[places], high[places] = np.min(ends), np.max(ends)
        margin = np.where(low == high, 1, 0)
        ticks = (np.linspace(low[p] - margin[p], high[p] + margin[p], size) for p in places)
        coordinates = list(np.meshgrid(*ticks))
        rows = np.tile(np.median(self.table, axis=0), (coordinates[0].size, 1))
        rows[:, places] = np.column_stack([values.ravel() for values in coordinates])
        points = from_table(rows, self.template)
        return coordinates, points if self.encoding is None else jnp.asarray(points)

    def shown(self, place: int, values: np.ndarray) -> np.ndarray:
        return values if self.encoding is None else self.encoding.shown(place, values)

    def label(self, place: int, number: int) -> str:
        is_slice = len(self.names) > number
        return self.names[place] + (" (other columns at their medians)" if is_slice else "")


def training_values(
    model: Model,
) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, "n q"]] | None:
    """The rows that observed plain values. A Nyström model keeps none.

    Under a matrix kernel a row has one output, and is NaN in the others.
    """
    if (data := kept_rows(model)) is None:
        return None
    rows, targets, tables, values = Measurements.of(data.points), np.asarray(data.targets), [], []
    for kind, (own, is_own) in zip(rows.kinds, rows.locate(jnp.arange(len(rows))), strict=True):
        if kind.are_values:
            is_shown = np.asarray(is_own & (data.weights > 0))
            sites, outputs = np.divmod(np.asarray(own)[is_shown], kind.width)
            tables.append(as_table(kind.points)[sites])
            is_read = outputs[:, None, None] == np.arange(kind.width)[:, None]
            values.append(
                np.where(is_read, targets[is_shown, None], np.nan).reshape(
                    len(sites), kind.width * targets.shape[1]
                )
            )
    return (np.vstack(tables), np.vstack(values)) if tables else None


def kept_rows(model: Model) -> Rows | None:
    if model._rows is not None:
        return None if isinstance(model.solver, Nystrom) else model._rows
    outer: Any = model._posterior
    if not isinstance(posterior := vars(outer).get("inner", outer), ExactPosterior):
        return None
    targets, q = posterior.targets, len(model._units)
    if posterior is not outer:  # The basis of the trend follows the targets.
        targets = targets[:, :q] + dot(targets[:, q:], outer.start)
    mean = mean_values(model.mean, outer.points, q, posterior.dtype)
    return Rows(outer.points, targets + mean, posterior.system(model.kernel).root_weights())


def values_at(thing: Any, X: Points, *, deviation: bool = False) -> Float[np.ndarray, "m q"]:
    """Predictions or their deviations, class probabilities, or the values of any function."""
    if not isinstance(thing, Model | Classifier | Function):
        return np.asarray(jax.vmap(thing)(X)).reshape(count(X), -1)
    try:
        if isinstance(thing, Model):
            values = thing.variance(X) ** 0.5 if deviation else thing.predict(X)
        else:
            values = thing._at_points(X) if isinstance(thing, Function) else thing.probabilities(X)
    except InputError as error:
        raise InputError(
            "The model cannot be drawn on an even grid, which may leave its kernel's domain. Pass "
            f"a narrower X, or plot predictions at points of your own. On the grid: {error}"
        ) from error
    return np.asarray(values).reshape(count(X), -1)


def _names(template: Points, columns: Any, width: int) -> list[str]:
    if len(columns) == 1 and columns[0] and len(columns[0]) == width:
        return list(columns[0])
    if isinstance(template, dict) and len(template) == width:
        return list(map(str, sorted(template)))
    return ["x"] if width == 1 else [f"x[{column}]" for column in range(width)]
