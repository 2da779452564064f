"""From the arguments of `ridge` to a checked problem."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._data.data import Data
from jaxkern._data.flattening import (
    flat_targets,
    flat_values,
    is_by_output,
    observed_values,
    with_nans,
)
from jaxkern._data.noise import Noise, Varying
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._measurements.gram import match_nodes
from jaxkern._measurements.outputs import for_kernel
from jaxkern._measurements.sets import outputs_of, rows_per_point
from jaxkern._parameters.parameter import is_parameter
from jaxkern._parameters.stored import Split, natural
from jaxkern._parameters.user_functions import hold_function
from jaxkern._points.conversion import Numbers, as_numbers, as_points, as_target_numbers
from jaxkern._points.frames import column_names, warn_of_reordered_index
from jaxkern._points.grid import Grid, axes_or_points
from jaxkern._points.precision import is_integral, warn_of_lost_digits, working_dtype
from jaxkern._points.sets import Points, count, expanded
from jaxkern._runtime.placement import without_explicit_axes
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern._trends.argument import as_trend
from jaxkern._trends.covariates import Covariates
from jaxkern.losses._base import Loss
from jaxkern.losses._own import as_loss
from jaxkern.losses._predictive import require_domain
from jaxkern.priors._densities import Density


def as_problem(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    weights: Any = None,
    mean: Any = 0.0,
    *,
    loss: Any = None,
    trend: Any = None,
    errors: Any = None,
    key: PRNGKeyArray | None = None,
    may_be_absent: bool = False,
) -> Problem:
    """Convert and check the arguments. Nothing below does so again."""
    require_kernel(k)
    loss = as_loss(loss)
    given_points = X if isinstance(X, Grid) else as_points(X)
    rows = count(points := for_kernel(k, given_points))
    given_weights = weights
    if weights is not None:
        weights = per_row(flat_values(weights, "weights", points), "weights", rows)
        if not weights.ndim:
            weights = array_module(weights).broadcast_to(weights, (rows,))
        if not may_be_absent and is_concrete(weights) and not np.any(np.asarray(weights)):
            raise InputError("All weights are zero, so there is no row to fit.")
    if loss is not None and rows_per_point(points):
        loss.outputs(())  # Each row has one number, so a loss that needs more refuses here.
    flat = flat_targets(k, y, weights, points) if outputs_of(points) else y
    flat = observed_values(y, "y", X, True, loss) if isinstance(X, Grid) else flat
    targets = as_targets(flat, "y", rows, "X", loss)
    for name, given in ("y", y), ("weights", given_weights), ("errors", errors):
        warn_of_reordered_index(X, given, name)
    dtype = working_dtype((points, targets))
    warn_of_lost_digits(axes_or_points(given_points), dtype, "X")
    warn_of_lost_digits(targets, dtype, "y")
    noise = as_noise(penalty, points, loss)
    k, mean = jax.tree.map(without_explicit_axes, (match_nodes(k, column_names(X)), _as_mean(mean)))
    if loss is not None:
        loss.outputs(targets.shape[1:])
        if loss.is_coupled and outputs_of(points):
            raise InputError(
                f"{loss} couples the outputs, so it needs a kernel with one output, not {k}. Under "
                "a matrix kernel, use a loss for each output, such as jk.losses.logistic()."
            )
        loss = loss.fitted_to(as_real(targets), weights, dtype, math.prod(rows_per_point(points)))
        require_domain(loss, targets.reshape(rows, -1), "y", weights, X)
        require_penalty(loss, noise.penalty)
        has_intercept = isinstance(trend, Covariates) or not (trend is None or callable(trend))
        loss = loss.beside_trend() if has_intercept else loss
    trend = as_trend(trend, k, points if trend is None else expanded(points), weights, dtype)
    data = Data(points, as_real(targets), weights, errors=as_errors(errors, points, loss))
    return Problem(k, data, noise, mean, dtype, loss, trend, key)


def as_noise(penalty: Any, X: Points, loss: Loss | None) -> Noise:
    if not isinstance(penalty, Varying):
        return Noise(as_penalty(penalty, X))
    if loss is not None and not loss.has_scale:
        raise InputError(f"The loss {loss} has no level of noise for jk.varying to change.")
    return Noise(as_penalty(penalty.scale, X), vars(penalty)["function"])


def as_errors(errors: Any, X: Points, loss: Loss | None) -> Numbers | None:
    """One standard error for each row of `X`."""
    if errors is None:
        return None
    if loss is not None:
        raise InputError(f"errors= is for squares, and not for the loss {loss}. Use weights.")
    values = per_row(flat_values(errors, "errors", X), "errors", count(X))
    return array_module(values).broadcast_to(values, (count(X),))


def as_penalty(penalty: Any, X: Points) -> Numbers:
    """One number, one for each row of `X`, or with shape `(1, q)` one for each output."""
    if isinstance(penalty, Density):
        raise InputError(
            f"The penalty is a number. To give it a prior, pass jk.positive(0.1, prior={penalty})."
        )
    if callable(penalty):
        raise InputError(
            "The penalty is a number. For noise that varies with x, pass jk.varying(g), where g "
            "gives the logarithm of its variance at a point."
        )
    if is_by_output(penalty, X):
        values = as_numbers(natural(penalty), "penalty")[0]
        return per_row(values, "penalty", len(values))[None]
    return per_row(flat_values(penalty, "penalty", X), "penalty", count(X))


def require_penalty(loss: Any, penalty: Any) -> None:
    if loss is not None and is_concrete(penalty) and not np.all(np.asarray(penalty)):
        raise InputError(f"The loss {loss} is divided by the penalty, which must be above 0.")


def as_targets(y: Any, name: str, rows: int, points_name: str, loss: Loss | None = None) -> Numbers:
    targets = with_nans(y) if loss is not None and loss.takes_open_ends else None
    targets = as_target_numbers(y, name) if targets is None else targets
    if targets.ndim not in (1, 2) or len(targets) != rows or not targets.size:
        raise InputError(
            f"{points_name} has {rows} rows, so {name} must have shape ({rows},) or "
            f"({rows}, outputs), but it has shape {targets.shape}."
        )
    return targets


def per_row(value: Any, name: str, rows: int) -> Numbers:
    """A non-negative number, or one for each row."""
    values = as_numbers(natural(value), name)
    if values.shape == (rows, 1):
        values = values[:, 0]
    if values.shape not in ((), (rows,)):
        raise InputError(
            f"{name} must be one number or one for each of the {rows} rows, but it has shape "
            f"{values.shape}."
        )
    if is_concrete(values) and (least := np.min(np.asarray(values))) < 0:
        raise InputError(f"{name} must not be negative, but holds {least:g}.")
    return as_real(values)


def as_real(values: Numbers) -> Numbers:
    """With x64 off, a large integer would wrap around on its way to the device."""
    return values.astype(float) if is_integral(values) else values


def _as_mean(mean: Any) -> Split:
    if callable(mean):
        return hold_function(mean, "mean")
    values = as_numbers(natural(mean), "mean")
    if values.ndim > 1:
        raise InputError(
            f"mean must be a number, one for each output, or a function; not shape {values.shape}."
        )
    return Split(mean if is_parameter(mean) else as_real(values))
