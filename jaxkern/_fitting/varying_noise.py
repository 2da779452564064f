"""Noise that varies with some columns, found from the error of each row when it is left out.

The logarithm of its variance is a sum of broken lines, one for each such column, each under the
prior of a random walk. A column joins if Laplace's approximation of the evidence clearly rises.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxkern._data.problem import Problem
from jaxkern._fitting.outliers import LeftOut, with_weights
from jaxkern._fitting.units import as_table
from jaxkern._model.model import Model
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import Natural, Split
from jaxkern._points.sets import Point

_FEWEST_ROWS, _KNOTS, _MOST_COLUMNS, _ROUNDS, _STEPS = 50, 9, 3, 3, 25
_SPREADS = 0.3, 1.2  # Of the change in the log variance from one knot to the next.
_CLEAR_GAIN = 5.0  # In log evidence, besides the cost of naming the column.
_DF = 8.0  # Errors count as Student's t, so that a few outliers do not pass for a noisy region.
_MOST_WORSE = 1.02  # The factor by which the root mean square error may rise.


class BrokenLines(Natural):
    """A sum over some columns. Each line is level beyond its knots, and 0 at a missing cell."""

    _knots: Any
    _values: Any
    columns: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x: Point) -> Array:
        cells = jnp.concatenate([jnp.ravel(part) for part in jax.tree.leaves(x)])
        lines = jax.vmap(jnp.interp)(cells[np.array(self.columns)], self._knots, self._values)
        return jnp.sum(jnp.where(jnp.isnan(cells[np.array(self.columns)]), 0, lines))

    def __repr__(self) -> str:
        return f"broken lines in the columns {list(self.columns)}"


class _Line(NamedTuple):
    column: int
    knots: np.ndarray
    at_knots: np.ndarray  # Of each step of the walk,
    at_rows: np.ndarray  # and the same at the rows.

    @classmethod
    def of(cls, column: int, cells: np.ndarray, spread: float) -> "_Line":
        distinct = np.unique(cells[~np.isnan(cells)])
        knots = np.quantile(distinct, np.linspace(0, 1, _KNOTS))
        walk = spread * np.tri(_KNOTS, _KNOTS - 1, -1)
        walk -= walk.mean(axis=0)
        at_rows = np.column_stack([np.interp(cells, knots, step) for step in walk.T])
        return cls(column, knots, walk, np.nan_to_num(at_rows))


def with_varying_noise(
    problem: Problem, model: Model, solve: Callable[[Problem], Model]
) -> Problem:
    """`problem`, with noise that varies if the errors of its dense `model` call for that."""
    rows, given = problem.present_rows(), with_weights(problem).weights
    if len(rows) < _FEWEST_ROWS:
        return problem
    table, weights = as_table(problem.points), np.asarray(given, float)
    noise = float(model.penalty) / weights[rows]
    errors = first = LeftOut.of(model).take(rows)
    if not (lines := _chosen(table[rows], errors, noise)):
        return problem
    at = lambda line: np.interp(table[:, line.column], line.knots, line.at_knots @ next(steps))
    for _ in range(_ROUNDS):  # The weights change the fit, and so the errors.
        level, *rest = _fitted(lines, errors, noise)[0]
        steps = iter(each := np.reshape(rest, (len(lines), -1)))
        logs = np.nansum(list(map(at, lines)), axis=0)
        penalty = np.asarray(float(model.penalty) * math.exp(level))
        weighted = (weights * np.exp(-logs)).astype(problem.dtype)
        errors = LeftOut.of(solve(problem.changed(weights=weighted, penalty=penalty))).take(rows)
    if not weights[rows] @ errors.squares < _MOST_WORSE**2 * weights[rows] @ first.squares:
        return problem
    values = [line.at_knots @ own for line, own in zip(lines, each, strict=True)]
    knots, columns = [line.knots for line in lines], tuple(line.column for line in lines)
    found = BrokenLines(fixed(np.array(knots)), fixed(np.array(values)), columns)
    return problem.changed(penalty=penalty, log_factor=Split(found))


def _chosen(table: np.ndarray, errors: LeftOut, noise: np.ndarray) -> list[_Line]:
    """Greedily. A column's first correlation with the errors decides whether it is tried."""
    varying = [j for j, cells in enumerate(table.T) if np.nanmax(cells) > np.nanmin(cells)]
    chosen, best = [], _fitted([], errors, noise)[1]
    ranks = scipy.stats.zscore(scipy.stats.rankdata(errors.squares / (errors.variances + noise)))
    promise = lambda j: (
        -np.sum((ranks @ scipy.linalg.orth(_Line.of(j, table[:, j], 1).at_rows)) ** 2)
    )
    options = [
        _Line.of(j, table[:, j], s) for j in sorted(varying, key=promise)[:8] for s in _SPREADS
    ]
    while options and len(chosen) < _MOST_COLUMNS:
        evidences = [_fitted([*chosen, line], errors, noise)[1] for line in options]
        if not max(evidences) > best + _CLEAR_GAIN + math.log(len(varying)):
            break
        chosen.append(options[int(np.argmax(evidences))])
        options, best = (
            [line for line in options if line.column != chosen[-1].column],
            max(evidences),
        )
    return chosen


def _fitted(lines: list[_Line], errors: LeftOut, noise: np.ndarray) -> tuple[np.ndarray, float]:
    """The level and the steps of the walks by Fisher scoring, and the log evidence."""
    design = np.hstack([np.ones((len(noise), 1)), *(line.at_rows for line in lines)])
    found = np.zeros(design.shape[1])
    for _ in range(_STEPS):
        total = errors.variances + (own := noise * np.exp(design @ found))
        ratios, slopes = errors.squares / total, design * (own / total)[:, None]
        gradient = slopes.T @ ((_DF + 1) * ratios / (_DF + ratios) - 1) / 2 - found
        information = slopes.T @ slopes * _DF / (_DF + 3) / 2 + np.eye(len(found))
        step = np.linalg.solve(information, gradient)
        found += step / max(1, np.abs(design @ step).max())
    cost = np.sum(np.log(total) + (_DF + 1) * np.log1p(ratios / _DF)) + found @ found
    return found, -(cost + np.linalg.slogdet(information)[1]) / 2
