"""How much each column counts in a model's predictions."""

from typing import Any

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._fitting.units import as_table, from_table
from jaxkern._measurements.sets import example_points
from jaxkern._model.model import Model, solved_of
from jaxkern._model.padding import lean
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import count, expanded, is_point_set, parts, take
from jaxkern._runtime.tracing import is_concrete

_ROWS = 1024


def relevance(model: Any) -> dict[Any, float]:
    """Each column's share in the predictions of a model or a classifier, by name or position.

    It is the mean squared change in the predictions when that column is shuffled among the
    training rows, over the sum of those for all columns. So the shares sum to 1.

    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> shares = jk.relevance(jk.ridge(jk.linear(), X, 3 * X[:, 1], 0.01))
    >>> {column: round(share, 2) for column, share in shares.items()}
    {0: 0.0, 1: 1.0}
    """
    model = model.model if isinstance(model, Classifier) else model
    if not isinstance(model, Model) or not is_concrete(model):
        raise InputError("relevance needs a model or a classifier, outside jit and grad.")
    points = jax.tree.map(np.asarray, expanded(example_points(model.points)))
    if any(map(is_point_set, parts(points))):
        raise InputError("relevance needs points that have columns, unlike strings and graphs.")
    generator, solved = np.random.default_rng(0), solved_of(lean(model))
    are_rows = solved.posterior.needs_rows and solved.problem.rows == count(points)
    rows = solved.problem.present_rows() if are_rows else np.arange(count(points))
    table = as_table(take(points, np.resize(generator.permutation(rows), _ROWS)))
    other, bare = generator.permutation(table), replace(model, encoding=None)
    predict = lambda table: (
        np.asarray(bare.predict(from_table(table, points)), float) / solved.units
    )

    names, sources = _sources(model, table.shape[1])
    changes, before = dict.fromkeys(names, 0.0), predict(table)
    for group in dict.fromkeys(sources):
        after = predict(np.where([own == group for own in sources], other, table))
        for name in group:  # The time between two dates counts for both.
            changes[name] += float(np.nanmean((after - before) ** 2)) / len(group)
    total = sum(changes.values())
    return {name: change / total if total else 1 / len(names) for name, change in changes.items()}


def _sources(model: Model, width: int) -> tuple[list[Any], list[tuple[Any, ...]]]:
    """The user's columns, and those that each column of the points is made from."""
    if (encoding := model.encoding) is not None:
        known = lambda name: 0 if name is None else name
        sources = [tuple(map(known, feature.sources)) for feature in encoding.features]
        return [known(column.name) for column in encoding.columns], sources
    names = column_labels(model, width)
    return names, [(name,) for name in names]


def column_labels(model: Model, width: int) -> list[Any]:
    points, columns = example_points(model.points), model.columns
    if len(columns) == 1 and columns[0] and len(set(columns[0])) == width:
        return list(columns[0])
    return sorted(points) if isinstance(points, dict) and len(points) == width else [*range(width)]
