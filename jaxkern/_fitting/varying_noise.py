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
from jaxkern._fitting.outliers import LeftOut, weights_of
from jaxkern._fitting.units import as_table
from jaxkern._model.model import Model
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import Natural, Split
from jaxkern._points.sets import Point

_FEWEST_ROWS, _KNOTS, _MOST_COLUMNS, _ROUNDS, _STEPS = 50, 9, 3, 3, 25
_SPREADS = 0.3, 1.2  # Of the change in the log variance from one knot to the next.
_CLEAR_GAIN = 5.0  # In log evidence, besides the cost of naming the column.
_DF = 8.0  # Errors count as Student's t, so that a few outliers do not pass for a noisy region.
_LEAST_GAIN, _CHANCE_GAIN = 0.05, 2.5  # For each row. The second is over the root of the rows.
_MOST_WORSE = 1.05  # The factor by which the root mean square error may rise.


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


class NoiseSearch(NamedTuple):
    """The columns with which the noise varies, and the present guess at how."""

    problem: Problem
    lines: list[_Line]
    steps: np.ndarray  # Of each walk.

    @classmethod
    def of(cls, problem: Problem, model: Model) -> "NoiseSearch | None":
        """From a dense model with even noise; `None` if its errors do not call for any other.

        A rough kernel may have taken the noise for signal, so the whole of each error counts.
        """
        if len(rows := problem.present_rows()) < _FEWEST_ROWS:
            return None
        errors, noise = _errors(problem, model)
        whole, total = errors._replace(variances=0 * noise), errors.variances + noise
        lines = _chosen(as_table(problem.points)[rows], whole, total)
        return cls(problem, lines, _fitted(lines, whole, total)[0][1:]) if lines else None

    def weighted(self) -> Problem:
        """The problem with that noise as weights."""
        table, found = as_table(self.problem.points), self._function()
        each = map(np.interp, table.T[list(found.columns)], found._knots, found._values)
        weights = weights_of(self.problem) * np.exp(-np.nansum(list(each), axis=0))
        return self.problem.changed(weights=np.asarray(weights, self.problem.dtype))

    def refined(self, problem: Problem, solve: Callable[[Problem], Model]) -> Problem:
        """`problem`, whose kernel was learned under `weighted`, with the noise that suits it."""
        self, first = self._replace(problem=problem), problem.penalty
        for _ in range(_ROUNDS):  # The weights change the fit, and so the errors.
            errors, noise = _errors(problem, model := solve(self.weighted()))
            found = _fitted(self.lines, errors, noise * first / float(model.penalty))[0]
            penalty = np.asarray(first * math.exp(found[0]) * _DF / (_DF - 2))
            self = NoiseSearch(problem.changed(penalty=penalty), self.lines, found[1:])
        return self.problem.changed(log_factor=Split(self._function()))

    def _function(self) -> BrokenLines:
        pairs = zip(self.lines, self.steps.reshape(len(self.lines), -1), strict=True)
        knots, values = np.swapaxes(
            [(line.knots, line.at_knots @ own) for line, own in pairs], 0, 1
        )
        return BrokenLines(fixed(knots), fixed(values), tuple(line.column for line in self.lines))


def predicts_better(problem: Problem, model: Model, other: Model) -> bool:
    """Whether `model`, whose noise varies, gives the rows that are left out far more density.

    It was fitted to those errors, so a small gain is no gain. Nor may `predict` lose much by it.
    """
    rows = problem.present_rows()
    weights = weights_of(problem)[rows]
    own, others = (LeftOut.of(each).take(rows) for each in (model, other))
    gain = others.cost(weights) - own.cost(weights)
    is_as_near = weights @ own.squares < _MOST_WORSE**2 * weights @ others.squares
    return bool(gain > _LEAST_GAIN + _CHANCE_GAIN / math.sqrt(len(rows)) and is_as_near)


def _errors(problem: Problem, model: Model) -> tuple[LeftOut, np.ndarray]:
    """Those of the rows that are present, and their noise if that were even."""
    rows, weights = problem.present_rows(), weights_of(problem)
    return LeftOut.of(model).take(rows), float(model.penalty) / weights[rows]


def _chosen(table: np.ndarray, errors: LeftOut, noise: np.ndarray) -> list[_Line]:
    """Greedily. A column's first correlation with the errors decides whether it is tried."""
    varying = [j for j, cells in enumerate(table.T) if np.nanmax(cells) > np.nanmin(cells)]
    chosen: list[_Line] = []
    best = _fitted([], errors, noise)[1]
    ratios = errors.squares / (errors.variances + noise)
    ranks = (places := np.searchsorted(np.sort(ratios), ratios)) - places.mean()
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
        options = [line for line in options if line.column != chosen[-1].column]
        best = max(evidences)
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
