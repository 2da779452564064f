"""The points that a picture covers, and the data that it shows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._fitting.units import as_table, from_table
from jaxkern._measurements.function import Function, at_points
from jaxkern._measurements.sets import Measurements
from jaxkern._model import queries
from jaxkern._model.model import Model, answer_at, solved_of
from jaxkern._model.padding import lean
from jaxkern._points.cells import columns_of, read
from jaxkern._points.conversion import as_numbers, as_points
from jaxkern._points.encoding import Encoding
from jaxkern._points.frames import column_names, match_columns
from jaxkern._points.sets import Points, conform, count, is_point_set, parts


class View(NamedTuple):
    """Points as a table of all their numbers, with the names of its columns.

    With an encoding the columns are those of the frame: categories are codes, and gaps are NaN.
    """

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
            columns = owner.columns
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
        if (encoding := getattr(owner, "encoding", None)) is not None:
            X = None if X is None else encoding(X)
        if X is not None:
            given = match_columns(as_points(X), column_names(X), columns, "X")
            sets = [conform(given, template, "X", "the training data")]
        table = np.vstack(list(map(as_table, sets)))
        if encoding is not None:
            names = [column.label for column in encoding.used]
            return cls(encoding.values(table), names, template, detail, encoding)
        return cls(table, _names(template, columns, table.shape[1]), template, detail)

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
        low, high = np.fmin.reduce(self.table), np.fmax.reduce(self.table)
        if ends is not None:
            low[places], high[places] = np.min(ends), np.max(ends)
        is_code = np.array([self._levels(place) is not None for place in range(len(low))])
        margin = np.where(is_code, 0.49, np.where(low == high, 1, 0))
        ticks = (np.linspace(low[p] - margin[p], high[p] + margin[p], size) for p in places)
        coordinates = list(np.meshgrid(*ticks))
        usual = [_usual(*pair) for pair in zip(self.table.T, is_code.tolist(), strict=True)]
        rows = np.tile(usual, (coordinates[0].size, 1))
        rows[:, places] = np.column_stack([values.ravel() for values in coordinates])
        if self.encoding is None:
            return coordinates, from_table(rows, self.template)
        return coordinates, jnp.asarray(self.encoding.matrix(np.where(is_code, rows.round(), rows)))

    def ends(self, place: int, X: Any) -> np.ndarray:
        """The ends of a range along one column, as numbers."""
        if self.encoding is not None and (cells := columns_of(X)) is not None:
            return self.encoding.used[place].values(read(cells[None], "X"))
        return np.asarray(as_numbers(X, "X"))

    def shown(self, place: int, values: np.ndarray) -> np.ndarray:
        return values if self.encoding is None else self.encoding.used[place].shown(values)

    def label(self, place: int, number: int) -> str:
        is_slice = len(self.names) > number
        return self.names[place] + (" (other columns at their medians)" if is_slice else "")

    def name_categories(self, place: int, axis: Any) -> None:
        """Put the names of a column's categories, if it has any, in place of their codes."""
        if (levels := self._levels(place)) is not None:
            codes = np.unique(self.table[:, place]).astype(int)
            name = lambda c: "missing" if c < 0 else levels[c] if c < len(levels) else "new"
            axis.set_ticks(codes, list(map(name, codes)))

    def _levels(self, place: int) -> tuple[str, ...] | None:
        return None if self.encoding is None else self.encoding.used[place].levels or None


def _usual(values: np.ndarray, is_code: bool) -> float:
    """The commonest category, or the median number."""
    if is_code:
        codes, counts = np.unique(values, return_counts=True)
        return float(codes[counts.argmax()])
    return np.nan if np.isnan(values).all() else float(np.nanmedian(values))


def training_values(
    model: Model,
) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, "n q"]] | None:
    """The rows that observed plain values. A Nyström model keeps none.

    Under a matrix kernel a row has one output, and is NaN in the others.
    """
    if not (solved := solved_of(lean(model))).posterior.needs_rows:
        return None
    data = solved.problem.data.resized(solved.problem.rows)
    rows, targets, tables, values = Measurements.of(data.points), np.asarray(data.targets), [], []
    if (loss := solved.problem.loss) is not None and loss.takes_open_ends:
        targets = np.asarray(loss.latent(data.targets))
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
    if not tables:
        return None
    table = np.vstack(tables)
    return table if model.encoding is None else model.encoding.values(table), np.vstack(values)


def values_at(thing: Any, X: Points, *, deviation: bool = False) -> Float[np.ndarray, "m q"]:
    """Predictions or their deviations, class probabilities, or the values of any function."""
    if not isinstance(thing, Model | Classifier | Function):
        return np.asarray(jax.vmap(thing)(X)).reshape(count(X), -1)
    try:
        if isinstance(thing, Model):
            values = answer_at(thing, queries.variance, X) ** 0.5 if deviation else thing.predict(X)
        else:
            values = at_points(thing, X) if isinstance(thing, Function) else thing.probabilities(X)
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
