"""Draws from the posterior as functions, by Matheron's rule.

A path is a draw from the prior on finitely many features, plus the ridge fit of what that draw
misses (Wilson et al. 2020, "Efficiently sampling functions from Gaussian process posteriors").
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._catalogue.featured import from_features
from jaxkern._combinators.invariance import Invariant
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.transforms import Mapped, Weighted
from jaxkern._measurements.evaluation import gram_product
from jaxkern._measurements.gram import finite
from jaxkern._measurements.sets import Measurements, example_points, outputs_of
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.conversion import as_row
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.frames import ColumnNames
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, conform, count, take
from jaxkern._regression.laplace.posterior import Laplace
from jaxkern._regression.trend.posterior import TrendPosterior
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.padding import resized
from jaxkern._runtime.tracing import is_concrete
from jaxkern.features import fourier
from jaxkern.features._explicit import without_features
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import Operated
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._low_rank.feature_basis import feature_matrix
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import mean_values
from jaxkern.solvers._protocol import Solver


class SamplePaths(Natural):
    """What `Model.sample_paths` returns: a function of one point, and an immutable pytree."""

    _kernel: Kernel
    _mean: Any
    _points: Points
    _coefficients: Float[Array, "n count q"] | None
    _prior: Kernel  # It has explicit features.
    _weights: Float[Array, "p count q"]
    _outputs: tuple[int, ...] = eqx.field(static=True)
    _columns: ColumnNames = eqx.field(static=True)

    def __call__(self, x: Point) -> Float[Array, "count ..."]:
        """The value of each path at one point."""
        X = conform(
            as_row(x, self._columns), example_points(self._points), "x", "the training data"
        )
        X = Measurements.of_points(X, outputs_of(self._points))
        return finite(_values(self._padded(), X), self._kernel, x=X)

    def __repr__(self) -> str:
        return f"SamplePaths({self._kernel}, {self._weights.shape[1]:,} paths)"

    def _padded(self) -> "SamplePaths":
        """With as many rows as a dense model is padded to, so that sizes share programs."""
        if not is_concrete((self._points, self._coefficients)):
            return self
        if (rows := Cholesky()._padded_rows(self._points)) == count(self._points):
            return self
        points, coefficients = resized(self._points, rows), resized(self._coefficients, rows, 0)
        return replace(self, _points=points, _coefficients=coefficients)


@compiled
def _values(paths: SamplePaths, X: Points) -> Float[Array, "count ..."]:
    dtype, (_, draws, outputs) = paths._weights.dtype, paths._weights.shape
    paths, X = cast((paths, jax.tree.map(jnp.asarray, X)), dtype)
    flat = lambda array: array.reshape(len(array), -1)
    values = dot(feature_matrix(paths._prior, X, dtype), flat(paths._weights))
    if paths._coefficients is not None:
        values += gram_product(paths._kernel, X, paths._points, flat(paths._coefficients))
    values = (
        values.reshape(-1, draws, outputs) + mean_values(paths._mean, X, outputs, dtype)[:, None]
    )
    return values.swapaxes(0, 1).reshape(draws, *outputs_of(X), *paths._outputs)


@compiled
def draw(
    posterior: Posterior,
    solver: Solver,
    k: Kernel,
    units: Array,
    draws: int,
    features: int,
    key: Any,
) -> tuple[Array | None, Kernel, Array]:
    """The coefficients of the paths, the kernel of their prior, and the weights of its features."""
    k, dtype, outputs = cast(k, posterior.dtype), posterior.dtype, len(units)
    features_key, weights_key, noise_key = jax.random.split(key, 3)
    first = take(example_points(posterior.points), jnp.arange(1))
    prior = cast(_with_features(k, first, features, features_key), dtype)
    size = jax.eval_shape(lambda: feature_matrix(prior, first, dtype)).shape[-1]
    weights = jax.random.normal(weights_key, (size, draws * outputs), dtype)

    if not isinstance(posterior, Laplace):
        drawn = _paths(posterior, solver, k, prior, weights, units, noise_key)
    elif posterior.coupling is None:
        each = [
            _paths(part, solver, k, prior, weights[:, c::outputs], units[c, None], key)
            for c, (part, key) in enumerate(
                zip(posterior.parts, jax.random.split(noise_key, outputs), strict=True)
            )
        ]
        drawn = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=2), *each)
    else:
        raise InputError("Softmax has no sample paths. model.sample draws at given points.")
    if (trend := posterior.trend_in_use) is not None:
        if k._is_matrix:
            raise InputError(
                "A matrix kernel beside a trend has no sample paths. Add the trend to the kernel, "
                "or draw at given points with model.sample."
            )
        prior += from_features(trend)
    coefficients, weights = jax.tree.map(lambda a: poisoned(a, posterior.report.ok), drawn)
    return coefficients, prior, weights


def _paths(
    posterior: Posterior,
    solver: Solver,
    k: Kernel,
    prior: Kernel,
    weights: Float[Array, "p count*q"],
    units: Float[Array, " q"],
    key: PRNGKeyArray,
) -> tuple[Array | None, Array]:
    """The coefficients and the weights of the paths, whose last weights are those of a trend."""
    scaled = lambda centred: centred.reshape(len(centred), -1, len(units)) * units[None, None, :]
    inner = posterior.inner if isinstance(posterior, TrendPosterior) else posterior
    if inner.feature_weights is None:
        values = dot(feature_matrix(prior, inner.points, inner.dtype), weights)
        mean, centred = posterior.expansion(k), inner.path_coefficients(solver, k, values, key)
        fitted, kept = inner.expansion(k), scaled(weights)
    else:  # The weights have a posterior of their own.
        mean, centred = posterior.feature_weights, dot(vars(inner)["spread"], weights)  # type: ignore[assignment]
        fitted, kept = inner.feature_weights, scaled(weights)[:0]
    if isinstance(posterior, TrendPosterior):
        shape = len(posterior.start), weights.shape[1]
        noise = jax.random.normal(jax.random.fold_in(key, 1), shape, inner.dtype)
        centred -= dot(fitted[:, len(units) :], shifts := posterior.precision.unwhiten(noise))
        kept = jnp.concatenate(
            [kept, (posterior.start + posterior.shift)[:, None] + scaled(shifts)]
        )
    found = mean[:, None] + scaled(centred)
    return (
        (found, kept) if inner.feature_weights is None else (None, jnp.concatenate([found, kept]))
    )


def _with_features(k: Kernel, X: Points, features: int, key: PRNGKeyArray) -> Kernel:
    """`k`, with random Fourier features in place of each part that has no explicit ones."""
    if without_features(k) is None:
        return k
    if isinstance(k, Sum | Independent):
        keys = jax.random.split(key, len(k._children()))
        each = (_with_features(part, X, features, keys[i]) for i, part in enumerate(k._children()))
        return replace(k, **{"terms" if isinstance(k, Sum) else "kernels": tuple(each)})
    if isinstance(k, Scaled | Mapped | Weighted | Coregional | Operated | Invariant):
        inner = k._map(X) if isinstance(k, Mapped) else X
        return replace(k, kernel=_with_features(k.kernel, inner, features, key))
    try:
        return from_features(fourier(k, features, as_matrix(X, float).shape[1], key=key))  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(
            "sample_paths needs a kernel with a spectrum or explicit features, and its "
            f"{k._name or type(k).__name__.lower()} term has neither. model.sample draws at "
            "given points under any kernel."
        ) from error
