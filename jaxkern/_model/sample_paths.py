"""Draws from the posterior as functions, by Matheron's rule.

A path is a draw from the prior on finitely many features, plus the ridge fit of what that draw
misses (Wilson et al. 2020, "Efficiently sampling functions from Gaussian process posteriors").
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._catalogue.featured import from_features
from jaxkern._combinators.invariance import Invariant
from jaxkern._data.problem import mean_values
from jaxkern._data.system import System
from jaxkern._errors import InputError, SolveError
from jaxkern._kernel.algebra import Scaled, Sum
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._kernel.transforms import Mapped, Weighted
from jaxkern._measurements.evaluation import gram_diagonal, gram_product
from jaxkern._measurements.gram import finite
from jaxkern._measurements.sets import Measurements, example_points, outputs_of
from jaxkern._model.queries import Solved, variance_failure
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.conversion import as_row
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.frames import ColumnNames
from jaxkern._points.precision import all_finite, cast
from jaxkern._points.sets import Point, Points, conform, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import is_concrete
from jaxkern.features._explicit import feature_matrix, without_features
from jaxkern.features._waves import waves
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import Operated
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._vecchia.solver import with_neighbours

_MARGIN, _POINTS_ASKED = 100, 16


class SamplePaths(Natural):
    """What `Model.sample_paths` returns: a function of one point, and an immutable pytree."""

    kernel: Kernel
    mean: Any
    points: Points
    coefficients: Float[Array, "n count q"] | None
    prior: Kernel  # It has explicit features.
    weights: Float[Array, "p count q"]
    outputs: tuple[int, ...] = eqx.field(static=True)
    columns: ColumnNames = eqx.field(static=True)

    def __call__(self, x: Point) -> Float[Array, "count ..."]:
        """The value of each path at one point."""
        X = conform(as_row(x, self.columns), example_points(self.points), "x", "the training data")
        X = Measurements.of_points(X, outputs_of(self.points))
        return finite(_values(self, X), self.kernel, x=X)

    def __repr__(self) -> str:
        return f"SamplePaths({self.kernel}, {self.weights.shape[1]:,} paths)"


@compiled
def _values(paths: SamplePaths, X: Points) -> Float[Array, "count ..."]:
    dtype, (_, draws, outputs) = paths.weights.dtype, paths.weights.shape
    paths, X = cast((paths, jax.tree.map(jnp.asarray, X)), dtype)
    flat = lambda array: array.reshape(len(array), -1)
    values = dot(feature_matrix(paths.prior, X, dtype), flat(paths.weights))
    if paths.coefficients is not None:
        values += gram_product(paths.kernel, X, paths.points, flat(paths.coefficients))
    values = (
        values.reshape(-1, draws, outputs) + mean_values(paths.mean, X, outputs, dtype)[:, None]
    )
    return values.swapaxes(0, 1).reshape(draws, *outputs_of(X), *paths.outputs)


def draw_paths(
    solved: Solved, columns: ColumnNames, draws: int, features: int, key: PRNGKeyArray
) -> SamplePaths:
    """They keep the model's padding, with coefficients of 0, and so share its programs."""
    problem, rows = solved.problem, count(solved.points)
    numbers = (features + 4 * rows) * draws * len(solved.units) + features * rows
    work, advice = f"Drawing {draws:,} paths", "Ask for fewer at once."
    require_memory(numbers * problem.dtype.itemsize, work, advice, solved.units)
    coefficients, _, weights = drawn = _draw(solved, draws, features, key)
    if (
        is_concrete(drawn)
        and solved.posterior.report.ok
        and not all_finite((coefficients, weights))
    ):
        raise SolveError(
            f"The paths of {problem.kernel} are NaN. {variance_failure(problem.dtype)}"
        )
    return SamplePaths(problem.kernel, problem.mean, solved.points, *drawn, solved.outputs, columns)


@compiled
def _draw(solved: Solved, draws: int, features: int, key: Any) -> tuple[Any, Kernel, Array]:
    """The coefficients of the paths, the kernel of their prior, and the weights of its features."""
    solved = cast(solved, dtype := solved.problem.dtype)
    k, trend, q = solved.problem.kernel, solved.problem.trend, len(solved.units)
    features_key, weights_key, noise_key = jax.random.split(key, 3)
    first = take(example_points(solved.points), jnp.arange(1))
    spread = np.linspace(0, count(solved.points) - 1, _POINTS_ASKED, dtype=np.int32)
    asked, (posterior, system) = take(solved.points, jnp.asarray(spread)), solved.prepared()
    least = _least_share(
        with_neighbours(solved.solver, posterior, solved.problem, asked, False), system, asked
    )
    draw = lambda k, dimension, key: waves(k, features, dimension, least, key)
    prior = cast(_with_features(k, first, draw, features_key), dtype)
    size = jax.eval_shape(lambda: feature_matrix(prior, first, dtype)).shape[-1]
    weights = jax.random.normal(weights_key, (size, draws * q), dtype)
    mean, centred = posterior.paths(system, prior, weights, noise_key)
    if trend is not None:
        if k.is_matrix:
            raise InputError(
                "A matrix kernel beside a trend has no sample paths. Add the trend to the kernel, "
                "or draw at given points with model.sample."
            )
        prior, size = prior + from_features(trend), size + len(trend.mix)
    table = mean[:, None] + centred.reshape(-1, draws, q) * solved.units[None, None]
    table = poisoned(table, posterior.report.ok)
    return table[:-size] if len(table) > size else None, prior, table[-size:]


def _least_share(posterior: Posterior, system: System, Z: Points) -> Array:
    """A share of the prior variance that is well below what the data leave of it."""
    prior = gram_diagonal(system.kernel, Z, system.dtype)[:, None]
    left = jnp.nanmin(posterior.variance(system, Z).reshape(len(prior), -1) / prior) / _MARGIN
    eps = float(jnp.finfo(system.dtype).eps)
    return jax.lax.stop_gradient(jnp.clip(jnp.nan_to_num(left), eps / 10, 1 / _MARGIN))


def _with_features(k: Kernel, X: Points, draw: Callable[..., Any], key: PRNGKeyArray) -> Kernel:
    """`k`, with random Fourier features in place of each part that has no explicit ones."""
    if without_features(k) is None:
        return k
    if isinstance(k, Sum | Independent):
        keys = jax.random.split(key, len(k.child_kernels()))
        each = (_with_features(part, X, draw, keys[i]) for i, part in enumerate(k.child_kernels()))
        return replace(k, **{"terms" if isinstance(k, Sum) else "kernels": tuple(each)})
    if isinstance(k, Scaled | Mapped | Weighted | Coregional | Operated | Invariant):
        inner = k.map_set(X) if isinstance(k, Mapped) else X
        return replace(k, kernel=_with_features(k.kernel, inner, draw, key))
    try:
        return from_features(
            draw(
                require_scalar_kernel(k, "fourier"),
                as_matrix(X, jnp.result_type(float)).shape[1],
                key,
            )
        )
    except InputError as error:
        raise InputError(
            "sample_paths needs a kernel with a spectrum or explicit features, and its "
            f"{k.printed_name or type(k).__name__.lower()} term has neither. model.sample draws at "
            "given points under any kernel."
        ) from error
