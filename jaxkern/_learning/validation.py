"""Rows that a search never trains on, and the score of a position on them."""

import math
import numbers
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._data.arguments import as_problem
from jaxkern._data.flattening import observed_values
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._kernel.base import Scalar
from jaxkern._learning.batches import on_device, prepared
from jaxkern._learning.objective import Objective, Position, learned_parts, with_learned
from jaxkern._measurements.sets import example_points
from jaxkern._model import queries, ridge
from jaxkern._model.model import solved_of
from jaxkern._parameters.parameter import Parameter, is_parameter
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_points
from jaxkern._points.frames import ColumnNames, match_columns
from jaxkern._points.grid import Grid, axes_or_points, names_of
from jaxkern._points.precision import cast, is_floating
from jaxkern._points.sets import conform
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.iteration import when
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import array_module, numerics, stop_gradient
from jaxkern.losses._squared import squared
from jaxkern.outputs._coregional import Coregional
from jaxkern.solvers._solver import Solver

_FEWEST_WEIGHTS, _ROWS_PER_WEIGHT = 30, 10  # More weights than both allow can overfit.
_NOISE_FACTORS = np.logspace(0, 6, 145)
_FRACTION, _FEWEST_ROWS, _MOST_ROWS_HELD = 0.2, 5, 2000


class Validation(eqx.Module):
    """The mean negative log predictive density of the `held` rows, or else their mean loss.

    A network fits its training rows better than new ones, and so learns too small a penalty. Then
    the validation `sets_noise`: it raises the penalty until that accounts for the errors here.
    """

    held: Problem
    sets_noise: bool
    rows: Problem | None  # Those to solve on, and with what, if not the objective's own.
    solver: Solver | None

    @classmethod
    def of(cls, held: Problem, penalty: Parameter, rows: Any = None, solver: Any = None) -> Self:
        is_free = held.loss is None and not penalty.frozen
        sets_noise = is_free and _count_weights(held) > _FEWEST_WEIGHTS
        rows = rows and on_device(prepared(rows))
        return cls(replace(on_device(held), loss=held.loss), sets_noise, rows, solver)

    def __call__(self, objective: Objective, position: Position) -> tuple[Scalar, Scalar]:
        """The score, and the factor on the penalty."""
        xp = numerics()
        scored = lambda factor: tuple(map(xp.asarray, _score(self, objective, position, factor)))
        score, factor = scored(xp.ones((), position.dtype))
        return when(factor > 1, lambda: scored(factor)[0], score), factor


@compiled
def _score(
    validation: Validation, objective: Objective, position: Position, factor: Scalar
) -> tuple[Scalar, Scalar]:
    found, solver = objective.at(objective.free(position))
    held = with_learned(validation.held, found, factor * found.penalty)
    rows = (validation.rows or found).changed(penalty=held.penalty, **learned_parts(held))
    solved = solved_of(ridge.attempt(rows, validation.solver or solver))
    ask = lambda question: queries.answer(question, solved, held.points)
    system, loss = held.system(), cast(held.loss or squared(), held.dtype)
    f, y = (table.reshape(held.rows, -1) for table in (ask(queries.posterior_mean), held.targets))
    weights, present = system.root_weights()[:, None] ** 2, system.present()[:, None]
    mean = lambda table: jnp.sum(jnp.where(present, table, 0).mean(axis=1)) / jnp.sum(present)
    penalty, wanted = system.penalties()[:, None], jnp.ones_like(factor)
    if not loss.has_likelihood or not (loss.has_scale or held.loss is None or held.weights is None):
        costs = loss.held_out_cost(f, y, weights, penalty)
        return mean(costs.reshape(held.rows, -1)).astype(factor.dtype), wanted
    spread = ask(queries.point_covariances) if loss.is_coupled else ask(queries.variance)
    spread = spread if loss.is_coupled else spread.reshape(f.shape)
    noise = jnp.broadcast_to(penalty / jnp.where(present, weights, 1), f.shape)
    # With no noise, a copy of a training row would have a variance of 0.
    noise = jnp.maximum(noise, float(jnp.finfo(f.dtype).eps) * spread.max())
    costs = -loss.predictive(f, spread, noise).log_prob(y).reshape(held.rows, -1)
    if validation.sets_noise:
        # The best of many scores flatters, so the errors count as one standard error larger.
        squares = (y - f) ** 2 * (1 + jnp.sqrt(2 / jnp.sum(present, dtype=f.dtype)))
        known = 0 if held.data.errors is None else held.data.errors[:, None] ** 2
        total = lambda c: spread + known + c * (noise - known)
        cost = lambda c: mean(jnp.log(total(c)) + squares / total(c))
        factors = jnp.asarray(_NOISE_FACTORS, f.dtype)
        wanted = factors[jnp.argmin(jax.vmap(cost)(factors))]
        wanted = jnp.minimum(wanted, objective.start.penalty.high / found.penalty.max())
    return mean(costs).astype(factor.dtype), wanted.astype(factor.dtype)


def _count_weights(problem: Problem) -> int:
    """The free numbers that no bound holds, such as those of a network."""
    is_mixing = lambda node: isinstance(node, Coregional)  # Its factor is only a covariance.
    unmixed = lambda node: node.kernel if is_mixing(node) else node
    learned = problem.kernel, problem.mean, problem.noise.log_factor
    parts = jax.tree.map(unmixed, learned, is_leaf=is_mixing)
    nodes = jax.tree.leaves(parts, is_leaf=is_parameter)
    is_weight = lambda n: not n.frozen and n.low == -n.high if is_parameter(n) else is_floating(n)
    return sum(jax.tree.leaves(node)[0].size for node in nodes if is_weight(node))


def default_fraction(problem: Problem) -> float | None:
    """The part of the rows that `learn` holds out unasked, if any."""
    most = max(_FEWEST_WEIGHTS, problem.targets.size / _ROWS_PER_WEIGHT)
    is_flexible = _count_weights(problem) > most
    if not is_flexible or problem.point_count < _FEWEST_ROWS or problem.noise.is_by_row:
        return None
    return min(_FRACTION, _MOST_ROWS_HELD / problem.point_count)


def split(problem: Problem, given: Any, columns: ColumnNames) -> tuple[Problem, Any]:
    """The rows to train on and those to hold out, from the argument `validation` of `learn`."""
    if given is None:
        return problem, None
    if isinstance(given, tuple | list) and len(given) == 2:
        return problem, _as_held(problem, given[0], given[1], columns)
    if not (isinstance(given, numbers.Real) and 0 < given < 1):  # type: ignore[operator]
        raise InputError(
            "validation must be a fraction of the rows, between 0 and 1, or a pair (X_val, y_val)."
        )
    held = math.ceil(round(float(given) * (rows := problem.point_count), 6))
    if held >= rows:
        raise InputError(f"validation={given} leaves none of the {rows} rows to train on.")
    with jax.ensure_compile_time_eval():
        # Its own stream, since the batches and some objectives draw from the key too.
        order = jax.random.permutation(jax.random.split(or_default(problem.key))[1], rows)
    xp = array_module((order, weights := stop_gradient(problem.weights)))
    order = xp.asarray(order)
    if weights is not None:  # With the absent rows last, equal steps take a fair share of the rest.
        is_absent = ~xp.asarray(weights).reshape(rows, -1).any(axis=1)
        order = order[xp.argsort(is_absent[order], stable=True)]
    is_held = np.arange(rows) * held % rows < held
    training = problem.take_points(kept := xp.sort(order[~is_held]))
    if isinstance(problem.points, Grid):
        training = training.changed(points=problem.points.keeping(kept))
    return training, problem.take_points(xp.sort(order[is_held]))


def _as_held(problem: Problem, X: Any, y: Any, columns: ColumnNames) -> Problem:
    y = observed_values(y, "y_val", X, True, problem.loss) if isinstance(X, Grid) else y
    Z = match_columns(as_points(X, "X_val"), names_of(X), columns, "X_val")
    Z = conform(Z, axes_or_points(example_points(problem.points)), "X_val", "X")
    try:
        held = as_problem(problem.kernel, Z, y, 1.0, loss=problem.loss)
    except InputError as error:
        raise InputError(f"In validation=(X, y): {error}") from error
    if (outputs := held.targets[0].size) != problem.targets[0].size:
        raise InputError(f"y has {problem.targets[0].size} outputs, but y_val has {outputs}.")
    if problem.weights is not None and (problem.loss is None or problem.loss.has_scale):
        # Such weights are precisions in any units, so a new row is taken for an average one.
        xp = array_module(weights := stop_gradient(problem.weights))
        usual = xp.asarray(weights).sum() / xp.count_nonzero(xp.asarray(weights))
        held = held.changed(weights=xp.full(held.rows, usual, problem.dtype))
    if (errors := problem.data.errors) is not None:  # A new row is again taken for an average one.
        xp = array_module(errors := stop_gradient(errors))
        held = held.changed(errors=xp.full(held.rows, xp.sqrt(xp.mean(xp.asarray(errors) ** 2))))
    return problem.changed(data=held.data)
