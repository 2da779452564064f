"""What a model answers at new points: predictions, variances, covariances and samples."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import SolveError, warn
from jaxkern._measurements.gram import diagonal, finite
from jaxkern._measurements.sets import example_points
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import all_finite, cast
from jaxkern._points.sets import Point, Points, conform, count, is_point_set, parts, singleton, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use, sized
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import Area
from jaxkern._runtime.padding import may_use_host, resized, standard_length, to_device
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._problem import mean_values

if TYPE_CHECKING:
    from jaxkern._regression.model import Model

_CPU_NUMBERS_PER_BLOCK = 2**23
_MOST_QUERIES_PER_BLOCK = 2**14
_COARSELY_PADDED = 256  # Up to this many queries are padded to a power of two.
_MOST_NUMBERS_PADDED = 2**24  # Past this the answer outlasts its compilation.


def answer(question: Callable[..., Array], model: "Model", Z: Points, *arguments: Any) -> Array:
    """One of the questions below, compiled. Where the values are concrete, a failure raises."""
    m = size = count(Z)
    bare = model._lean() if question is predict else model
    # None of these is a reason to compile again.
    bare = replace(
        bare, penalty=None, _history=None, _columns=(), _loss=None, _rows=None, _encoding=None
    )
    if may_use_host((model, Z)):
        bare = padded(bare)
        work = m * (
            model._posterior.numbers_per_query * model.solver._vectors**2
            + m * (question is covariance)
        )
        # Samples at more points would be other samples.
        if (
            question is not sample
            and work <= _MOST_NUMBERS_PADDED
            and not any(map(is_point_set, parts(Z)))
        ):
            size = standard_length(m, _COARSELY_PADDED)
    asked = model.solver._devices.place(Z if size == m else resized(Z, size))
    bare = replace(bare, _posterior=model.solver._for_queries(bare._posterior, model.kernel, asked))
    values = _ask(question, bare, asked, *arguments)
    if size > m:
        values = to_device(np.asarray(values)[(slice(m),) * (1 + (question is covariance))])

    if is_concrete((values, model.report)) and not model.report.ok:
        warn("This model's solve failed inside a trace, so its values are NaN.", RuntimeWarning)
        return values
    if question is not predict and is_concrete(values) and not all_finite(values):
        answer(predict, model, Z)  # These raise if the points are to blame.
        diagonal(model.kernel, Z)
        raise SolveError(model.solver._variance_failure)
    return finite(values, model.kernel, X=Z)


def padded(model: "Model") -> "Model":
    """`model` with the absent rows that let it share programs with models of other sizes."""
    posterior, solver = model._posterior, model.solver
    if vars(posterior).get("used") is not None:
        return model
    if not (solver._pads(posterior.points) and may_use_host(posterior)):
        return model
    return replace(model, _posterior=posterior.resized(solver._padded_rows(posterior.points)))


@compiled
def _ask(question: Callable[..., Array], model: "Model", Z: Points, *arguments: Any) -> Array:
    model, Z = cast((model, jax.tree.map(jnp.asarray, Z)), model._dtype)
    return model._shaped(poisoned(question(model, Z, *arguments), model.report.ok))


def predict(model: "Model", Z: Points) -> Float[Array, "m q"]:
    values, mean = model._posterior.mean(model.kernel, Z), model.mean

    def as_in_training(x: Point) -> Array:
        """On a line, a measurement may read at scalars where the training rows had vectors."""
        return mean(take(conform(singleton(x), example_points(model.points), "X", "training"), 0))

    own = as_in_training if callable(mean) and is_point_set(Z) else mean
    return values + mean_values(own, Z, values.shape[1], values.dtype)


def variance(model: "Model", Z: Points) -> Float[Array, "m q"]:
    values = _in_blocks(model, Z, "variance").reshape(count(Z), -1)
    return (values - _rounding(values)) * model._units[None, :] ** 2


def point_covariances(model: "Model", Z: Points) -> Float[Array, "m q q"]:
    """Those of coupled outputs."""
    return _in_blocks(model, Z, "point_covariances")


def _in_blocks(model: "Model", Z: Points, method: str) -> Array:
    posterior = model._posterior.prepared(model.solver, model.kernel)
    if model.solver._takes_all_queries:
        return getattr(posterior, method)(model.kernel, Z)
    # Wide blocks use the device well, and for an iterative solver they share its products.
    numbers = posterior.numbers_per_query * model.solver._vectors
    affordable = int(device_in_use().budget / (4 * numbers * model._dtype.itemsize))
    cpu, accelerator = (
        min(_MOST_QUERIES_PER_BLOCK, max(256, area // numbers), affordable, count(Z))
        for area in (_CPU_NUMBERS_PER_BLOCK, Area.of(model._dtype.itemsize).accelerator)
    )
    ask = lambda rows: getattr(posterior, method)(model.kernel, take(Z, rows))
    return sized(lambda size: map_blocks(ask, count(Z), size), cpu=cpu, accelerator=accelerator)


def covariance(model: "Model", Z: Points) -> Float[Array, "m m ..."]:
    """It is `(m, m, q)`, or `(m, m, q, q)` if the outputs are coupled."""
    matrix = model._posterior.prepared(model.solver, model.kernel).covariance(model.kernel, Z)
    if matrix.ndim == 4:
        return (matrix + matrix.transpose(1, 0, 3, 2)) / 2
    tidy = lambda matrix: (matrix + matrix.T) / 2 - jnp.diag(_rounding(jnp.diagonal(matrix)))
    return jax.vmap(tidy, 2, 2)(jnp.atleast_3d(matrix)) * model._units[None, None, :] ** 2


def sample(model: "Model", Z: Points, draws: int, key: PRNGKeyArray) -> Float[Array, "draws m q"]:
    mean, k = predict(model, Z), model.kernel
    m, outputs = mean.shape
    centred = model._posterior.prepared(model.solver, k).centred_samples(k, Z, draws * outputs, key)
    return mean[None] + centred.reshape(m, draws, outputs).swapaxes(0, 1) * model._units[None, None]


def _rounding(variances: Array) -> Array:
    """What rounding has taken below 0. It is a constant, so the derivatives at 0 stay right."""
    return jax.lax.stop_gradient(jnp.minimum(variances, 0))
