"""A check of what a sample of rows taught, on rows that it left out.

Each of those is predicted from its nearest neighbours among all rows, which shows how the solve on
all rows will do where it matters: between close rows, of which a sample has few.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxkern._data.problem import Problem
from jaxkern._fitting.outliers import weights_of
from jaxkern._fitting.sample import nearest
from jaxkern._fitting.scaled import Choice
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import entries
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.compilation import compiled

_ROWS, _NEIGHBOURS = 3000, 48
_FACTORS = 10.0 ** np.arange(0, 11, 0.5)  # On the penalty, which a sample tends to set too low.
_SIGNIFICANT = 2.0  # Standard errors.


def checked(
    problem: Problem, sample: np.ndarray, options: Sequence[Choice], generator: Any
) -> Choice:
    """The first option, unless another, or a larger penalty, is clearly the better."""
    rows = problem.present_rows()
    left_out = np.setdiff1d(rows, sample)
    asked = generator.choice(left_out, min(_ROWS, len(left_out)), replace=False)
    groups = _with_neighbours(problem, asked, generator)
    errors = np.concatenate([_squared_errors(problem, groups, *option[:2]) for option in options])
    gains = errors[0] - errors
    certain = gains.mean(axis=1) - _SIGNIFICANT * gains.std(axis=1) / np.sqrt(len(asked))
    best = np.argmin(np.where(certain > 0, errors.mean(axis=1), np.inf)) if certain.max() > 0 else 0
    option, factor = divmod(int(best), len(_FACTORS))
    return options[option]._replace(penalty=options[option].penalty * _FACTORS[factor])


def neighbour_errors(problem: Problem, asked: np.ndarray, generator: Any) -> np.ndarray:
    """The squared errors of these rows under the problem's own kernel and penalty."""
    groups = _with_neighbours(problem, asked, generator)
    return _squared_errors(problem, groups, problem.kernel, float(problem.penalty))[0]


def _with_neighbours(problem: Problem, asked: np.ndarray, generator: Any) -> np.ndarray:
    """For each row that is asked for, its nearest rows and then itself."""
    rows = problem.present_rows()
    near = rows[nearest(problem.points, rows, asked, min(_NEIGHBOURS, len(rows) - 1), generator)]
    others = np.take_along_axis(near, np.argsort(near == asked[:, None], axis=1, kind="stable"), 1)
    return np.column_stack([others[:, :-1], asked])


def _squared_errors(problem: Problem, groups: np.ndarray, k: Kernel, penalty: float) -> np.ndarray:
    """For each factor on the penalty, those of the last row of each group, given the others."""
    points, targets = take(problem.points, groups.ravel()), np.asarray(problem.targets)
    blocks = np.asarray(_blocks(k, points, len(groups), problem.dtype), float)
    y = targets.reshape(problem.rows, -1)[groups] - np.asarray(problem.mean.value)
    roots = np.sqrt(weights_of(problem))[groups][:, :, None]
    blocks, y = blocks * roots * roots.mT, y * roots
    values, vectors = np.linalg.eigh(blocks[:, :-1, :-1])
    products = (vectors.mT @ blocks[:, :-1, -1:]) * (vectors.mT @ y[:, :-1])
    shrunk = 1 / (np.maximum(values, 0) + penalty * _FACTORS[:, None, None])
    return np.sum((np.einsum("fgn,gnq->fgq", shrunk, products) - y[:, -1]) ** 2, axis=2)


@compiled
def _blocks(k: Kernel, X: Points, groups: int, dtype: np.dtype) -> Float[Array, "groups g g"]:
    k, X = cast((k, jax.tree.map(jax.numpy.asarray, X)), dtype)
    block = entries(k, X, X, dtype)
    return jax.lax.map(lambda rows: block(rows, rows), np.arange(count(X)).reshape(groups, -1))
