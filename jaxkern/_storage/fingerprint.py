"""A fingerprint of the user's own code, by which `load` tells whether `like` is that code.

It is a few entries of the Gram matrix, and the mean. Predictions would not serve: their sums
cancel, so they differ too much from one device to another.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._data.problem import mean_values
from jaxkern._fitting.classify import Classifier
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._measurements.function import Function, pieces_of
from jaxkern._measurements.gram import compiled_gram
from jaxkern._model.model import Component, Model, solved_of
from jaxkern._model.padding import lean
from jaxkern._model.queries import Solved
from jaxkern._model.sample_paths import SamplePaths
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.compilation import compiled
from jaxkern.control._controller import Controller, parts_of
from jaxkern.features._explicit import feature_matrix
from jaxkern.losses._own import OwnLoss
from jaxkern.solvers._low_rank.primal import finite_kernel

_EVEN_ROWS = 12
# Of the range of the values, by the size of a float. Another device may keep only a third of the
# digits of a deep kernel, and other code differs by far more.
_TOLERANCE = {4: 1e-2, 8: 1e-5}
_ROUNDING = 100  # In eps of the largest value.


def probe_rows(thing: Any) -> list[list[int]]:
    """For each set of points, evenly spaced rows, and the 1st, 2nd, 4th, … nearest to the first.

    The near ones show a kernel whose lengthscale is too short to link the others.
    """
    found = []
    for k, X, dtype in _expansions(thing):
        n = count(X)
        nearest = np.argsort(-np.abs(np.asarray(_first_row(k, X, dtype))))
        ranks = 2 ** np.arange((n - 1).bit_length())
        even = np.arange(_EVEN_ROWS) * (n - 1) // (_EVEN_ROWS - 1)
        found.append(np.union1d(even, nearest[ranks]).tolist())
    return found


def fingerprint(thing: Any, rows: list[list[int]]) -> dict[str, Array]:
    """Nothing for a thing, such as a kernel, that has no points to be tried on."""
    values, model = {}, _model_of(thing)
    for number, (k, X, dtype) in enumerate(_expansions(thing)):
        sample = take(X, np.asarray(rows[number]))
        values[f"gram {number}"] = compiled_gram(k, sample, None, dtype)
        if model is not None:
            values |= _mean_and_features(solved_of(lean(model)), sample)
    if isinstance(thing, Controller):
        _, plant, (_, x) = parts_of(thing)
        control = jnp.ones(len(plant.control_cost), x.dtype)
        values |= {"velocity": plant.velocity(x, control), "cost": plant.cost(x, control)}
    return values


def agree(saved: np.ndarray, found: Array) -> bool:
    known = saved[np.isfinite(saved)]
    size = np.abs(known).max(initial=0)
    spread = np.ptp(known) if known.size else 0
    tolerance = _TOLERANCE[saved.dtype.itemsize] * (spread or size)
    tolerance += _ROUNDING * np.finfo(saved.dtype).eps * size
    return saved.shape == found.shape and np.allclose(found, saved, 0, tolerance, equal_nan=True)


def _model_of(thing: Any) -> Model | None:
    thing = thing.model if isinstance(thing, Classifier | Component) else thing
    thing = parts_of(thing)[0] if isinstance(thing, Controller) else thing
    is_one = isinstance(thing, Model) and not thing.report.ok.ndim  # Not a batch from `vmap`.
    return thing if is_one else None


def _expansions(thing: Any) -> list[tuple[Kernel, Points, np.dtype]]:
    if (model := _model_of(thing)) is not None:
        return [(model.kernel, (solved := solved_of(lean(model))).points, solved.problem.dtype)]
    if isinstance(thing, SamplePaths):
        return [(thing.kernel, thing.points, thing.weights.dtype)]
    pieces = pieces_of(thing) if isinstance(thing, Function) else ()
    return [(thing.kernel, X, coefficients.dtype) for X, coefficients in pieces]


@compiled
def _first_row(k: Kernel, X: Points, dtype: np.dtype) -> Array:
    k, X = cast((k, X), dtype)
    return gram_matrix(k, take(X, jnp.arange(1)), X, dtype)[0]


@compiled
def _mean_and_features(solved: Solved, X: Points) -> dict[str, Array]:
    dtype, q = solved.problem.dtype, len(solved.units)
    problem, X = cast((solved.problem, X), dtype)
    values = {"mean": mean_values(problem.mean.value, X, q, dtype)}
    if problem.trend is not None:
        values["trend"] = problem.trend.values(X)
    if isinstance(problem.loss, OwnLoss):  # At a few values of f, for targets of 1 and 0.
        f = jnp.linspace(-2, 3, 4 * q, dtype=dtype).reshape(4, -1)
        values["loss"] = problem.loss.formula(f, jnp.eye(4, q, dtype=dtype))
    if solved.posterior.feature_weights is not None:  # They follow the order of the features.
        values["features"] = feature_matrix(finite_kernel(solved.solver, problem.kernel), X, dtype)
    return values
