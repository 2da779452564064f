"""The error on validation data, as an objective."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxkern._data.arguments import as_real, as_targets
from jaxkern._data.flattening import observed_values, with_nans
from jaxkern._data.naming import read_problem
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._model.model import solved_of
from jaxkern._model.ridge import solve
from jaxkern._parameters.stored import Natural, replace
from jaxkern._parameters.user_functions import hold_function, one_number
from jaxkern._points.conversion import Numbers, as_numbers, as_points
from jaxkern._points.encoding import Encoding
from jaxkern._points.frames import (
    ColumnNames,
    HeldFrame,
    is_frame,
    match_columns,
    warn_of_reordered_index,
)
from jaxkern._points.grid import Grid, names_of
from jaxkern._points.precision import cast, owned
from jaxkern._points.sets import Points, count
from jaxkern._runtime.tracing import is_concrete
from jaxkern.losses import censored
from jaxkern.losses._base import Loss
from jaxkern.losses._predictive import require_domain
from jaxkern.solvers._choice import choose
from jaxkern.solvers._solver import Solver


class Holdout(Natural):
    """What `holdout` returns."""

    points: Points  # `None` for a frame that needs the encoding of the training rows.
    targets: Numbers
    loss: Any
    columns: ColumnNames = eqx.field(static=True)
    frame: HeldFrame | None = eqx.field(static=True, default=None)

    def matched_to(self, columns: ColumnNames, encoding: Encoding | None = None) -> "Holdout":
        """This objective with its columns as those of a training frame were read."""
        if encoding is not None:
            points = owned(encoding(self.frame.copy if self.frame else self.points))
        else:
            points = as_points(self.frame.copy, "X_val") if self.points is None else self.points  # type: ignore[union-attr]
            points = match_columns(points, self.columns, columns, "X_val")
        return replace(self, points=points, columns=columns, frame=None)

    def __call__(
        self,
        k: Kernel,
        X: Any,
        y: Any,
        penalty: Any,
        *,
        weights: Any = None,
        mean: Any = 0.0,
        solver: Solver | None = None,
        key: PRNGKeyArray | None = None,
        loss: Any = None,
        trend: Any = None,
        errors: Any = None,
    ) -> Scalar:
        given, columns, encoding = read_problem(
            k, X, y, penalty, weights, mean, loss=loss, trend=trend, errors=errors
        )
        model = solve(given, choose(solver, given, columns), is_corrected=False)
        predicted = model.predict(points := self.matched_to(columns, encoding).points)
        if predicted.size * given.targets[0].size != self.targets.size * math.prod(given.outputs):
            raise InputError(
                f"y has {predicted[0].size} outputs, but y_val has {self.targets[0].size}."
            )
        if not (given.loss and given.loss.takes_open_ends):
            as_numbers(self.targets, "y_val")
        targets, problem = jnp.asarray(self.targets, predicted.dtype), solved_of(model).problem
        if self.loss is not None or problem.loss is None:
            losses = (self.loss or _squared_error)(predicted.reshape(targets.shape), targets)
        else:
            if problem.loss.has_scale:
                problem.noise.require_for_new_rows(f"holdout under {problem.loss}")
            rows = targets.size if k.is_matrix else len(targets)  # Each output is then a row.
            f, table = (values.reshape(rows, -1) for values in (predicted, targets))
            require_domain(problem.loss, self.targets.reshape(table.shape), "y_val")
            penalty = model.noise(points).reshape(f.shape) if problem.loss.has_scale else 1.0
            own, penalty = cast((problem.loss, penalty), f.dtype)
            losses = own.held_out_cost(f, table, jnp.ones_like(f[:, :1]), penalty)
        return one_number(jnp.mean(losses), predicted.dtype, "The loss")


def _squared_error(predicted: Array, targets: Array) -> Array:
    return (predicted - targets) ** 2


def holdout(
    X_val: Any, y_val: Any, *, loss: Callable[[Array, Array], Array] | None = None
) -> Callable[..., Scalar]:
    """An objective: fit on the training data, and score the predictions at `X_val`.

    `loss(predictions, y_val)` returns a scalar, or values that are averaged, as optax's losses do.
    It is a plain function, and not one from `jk.losses`. The default is the mean squared error, or
    if the fit has a loss of its own, the mean of that.

    >>> objective = jk.objectives.holdout([3.0], [5.0])
    >>> round(float(objective(jk.linear(), [1.0, 2.0], [2.0, 4.0], 5.0)), 4)
    4.0
    """
    frame = HeldFrame(X_val) if is_frame(X_val) else None
    try:
        points = as_points(X_val, "X_val")
    except InputError:
        if frame is None:
            raise
        points = None  # Only the call knows which columns count, and how they are read.
    rows = len(X_val) if points is None else count(points)
    ends = censored()  # Only the call knows whether y_val may have open ends.
    given = observed_values(y_val, "y_val", X_val, True, ends) if isinstance(X_val, Grid) else y_val
    has_ends = (
        is_concrete(given) and (table := with_nans(given)) is not None and table.shape[1:] == (2,)
    )
    targets = as_real(as_targets(given, "y_val", rows, "X_val", ends if has_ends else None))
    warn_of_reordered_index(X_val, y_val, "y_val")
    if isinstance(loss, Loss):
        raise InputError(
            f"holdout takes a function loss(predictions, y_val). To score by {loss}, give that "
            "loss to learn, and none to holdout."
        )
    held = None if loss is None else hold_function(loss, "loss")
    return Holdout(owned(points), owned(targets), held, names_of(X_val), frame)
