"""From a model to the distribution of new observations."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._data.arguments import as_errors, per_row
from jaxkern._data.flattening import flat_values
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.sets import by_point, rows_per_point
from jaxkern._model import queries
from jaxkern._model.gaps import GapErrors
from jaxkern._model.queries import Solved, answer
from jaxkern._points.grid import Grid
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.losses import squared
from jaxkern.losses._on_grid import OnGrid
from jaxkern.losses._predictive import Predictive
from jaxkern.losses._squared import NormalMixture


class ParameterDraws(eqx.Module):
    """Draws from the posterior of the parameters of least squares, along a leading axis."""

    kernels: Kernel
    ratios: Float[Array, " draws"]  # Of each penalty to the model's.


def noise_at(solved: Solved, Z: Points) -> Float[Array, "m ..."]:
    if solved.problem.noise.is_by_output and not rows_per_point(Z):
        raise InputError(
            "This model has a penalty for each output, so its noise is known at points, and not at "
            "measurements. Use predict and variance."
        )
    return answer(queries.noise, solved, Z)


def predictive_at(solved: Solved, X: Any, Z: Points, *arguments: Any) -> Predictive:
    """At the points `Z`, which the user gave as `X`."""
    if isinstance(X, Grid):
        return OnGrid.of(_predictive(solved, Z, lambda rows: rows, *arguments), X)
    return _predictive(solved, Z, lambda rows: by_point(rows, Z), *arguments)


def _predictive(
    solved: Solved,
    Z: Points,
    arranged: Callable[[Any], Any],
    weights: Any,
    errors: Any,
    draws: ParameterDraws | None,
    gaps: GapErrors | None,
) -> Predictive:
    ask = lambda question, *more: arranged(answer(question, solved, Z, *more))
    shaped = lambda values: arranged(_for_outputs(values, count(Z), solved))
    problem, noise = solved.problem, arranged(noise_at(solved, Z))
    loss = cast(problem.loss or squared(), problem.dtype)
    if weights is not None:
        weights = shaped(_as_weights(weights, Z, loss))
    errors = as_errors(errors, Z, problem.loss)
    known = 0 if errors is None else shaped(errors) ** 2
    mean = ask(queries.posterior_mean)
    if draws is not None:
        own = noise if weights is None else noise / weights
        spreads = ask(_spreads, draws)
        if gaps:
            spreads += gaps.added_to_variances(jnp.zeros_like(mean))[:, None]
        return NormalMixture(loss, mean, spreads, own, draws.ratios, known)
    spread = ask(queries.point_covariances if loss.is_coupled else queries.variance)
    spread = gaps.added_to_variances(spread, loss.is_coupled) if gaps else spread
    if errors is not None:
        noise += known if weights is None else known * weights
    if weights is None:
        return loss.predictive(mean, spread, noise)
    return loss.weighted_predictive(mean, spread, noise, weights)


def _as_weights(weights: Any, Z: Points, loss: Any) -> Any:
    if not loss.takes_new_weights:
        raise InputError(f"Under {loss}, predictive describes one observation, with no weights.")
    weights = per_row(flat_values(weights, "weights", Z), "weights", count(Z))
    if is_concrete(weights) and not np.all(np.asarray(weights)):
        raise InputError("weights must be positive, since a weight of 0 means infinite noise.")
    return weights


def _for_outputs(values: Any, rows: int, solved: Solved) -> Any:
    """One number, or one for each row, repeated for each output."""
    xp = array_module(values)
    column = xp.asarray(values, solved.problem.dtype).reshape(-1, *[1] * len(solved.outputs))
    return xp.broadcast_to(column, (rows, *solved.outputs))


def _spreads(solved: Solved, Z: Points, draws: ParameterDraws) -> Float[Array, "m draws q"]:
    """Under each draw, the mean square of f about the model's own prediction."""
    problem, solver, best = solved.problem, solved.solver, queries.predict(solved, Z)

    def spread(draw: ParameterDraws) -> Array:
        own = problem.changed(kernel=draw.kernels, penalty=draw.ratios * problem.penalty)
        other = solved._replace(
            problem=own, posterior=solver.posterior(solver.factor(own.system()))
        )
        return queries.variance(other, Z) + (queries.predict(other, Z) - best) ** 2

    spreads = jax.lax.map(spread, draws)
    # A draw whose system is singular in this precision counts as the model itself.
    return jnp.where(jnp.isnan(spreads), queries.variance(solved, Z)[None], spreads).swapaxes(0, 1)
