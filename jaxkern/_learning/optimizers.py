"""Any optax optimizer as a method of search."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree

from jaxkern._errors import InputError
from jaxkern._kernel.base import Scalar
from jaxkern._learning.batches import Batches
from jaxkern._learning.method import Evaluation, Method, Move, Status
from jaxkern._learning.objective import Objective, Position
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.iteration import select
from jaxkern._runtime.padding import to_host
from jaxkern._runtime.threads import one_blas_thread

_RETREATS = 10  # They shorten a step a thousand times.
_PATIENCE = 50  # Steps without a gain; momentum can carry an optimizer uphill for some dozens.
_STEEP = 0.05  # At a minimum the gradient is below this part of the first one, or of the value.
_BATCH_LEARNING_RATE = 0.1
_MOST_ROWS_ON_ONE_THREAD = 512


class _Gains(NamedTuple):
    """What tells that an optimizer has converged or stalled."""

    level: Scalar  # The value at the last gain that counted.
    idle: Int[Array, ""]  # The steps since then. One that moved nothing is not counted.
    first_norm: Scalar  # That of the first gradient, and the least of any.
    least_norm: Scalar

    def after(self, objective: Objective, value: Scalar, norm: Scalar, has_moved: Any) -> "_Gains":
        least_gain = _PATIENCE * objective.least_gain(value)
        has_gained, counts = self.level - value > least_gain, has_moved | (norm <= least_gain)
        return _Gains(
            jnp.where(has_gained, value, self.level),
            jnp.where(has_gained, 0, self.idle + counts.astype(self.idle.dtype)),
            jnp.where(self.first_norm < jnp.inf, self.first_norm, norm),
            jnp.minimum(self.least_norm, norm),
        )

    def status(self, objective: Objective) -> Int[Array, ""]:
        steep = _STEEP * jnp.maximum(self.first_norm, objective.magnitude(self.level))
        ending = jnp.where(self.least_norm > steep, Status.STALLED, Status.CONVERGED)
        return jnp.where(self.idle >= _PATIENCE, ending, Status.RUNNING)


class _State(NamedTuple):
    """That of the optimizer, and the free halves of the settings that it moves between."""

    optimizer: Any
    trial: PyTree
    last_good: PyTree
    value: Scalar  # At `last_good`.
    retreats: Int[Array, ""]
    evaluations: Int[Array, ""]
    gains: _Gains | None


class Optax(Method):
    """One update for each evaluation. A step to where the objective fails is halved.

    A group of steps on batches is one program, which never waits for the host.
    """

    optimizer: optax.GradientTransformation
    batches: Batches | None
    may_converge: bool  # Otherwise it takes all the steps.

    @property
    def is_stochastic(self) -> bool:
        return self.batches is not None

    def start(self, objective: Objective, position: Position) -> _State:
        return _start(self.optimizer, objective.free(position), self.may_converge)

    def resumed(self, state: _State, position: Position) -> _State:
        return state

    def advance(self, objective: Objective, state: _State, most_steps: Any) -> tuple[_State, Move]:
        pool, rows = (None, None) if self.batches is None else self.batches.group(state.evaluations)
        is_small = self.batches is not None and self.batches.size <= _MOST_ROWS_ON_ONE_THREAD
        with one_blas_thread() if is_small else contextlib.nullcontext():
            state, move = _steps(self.optimizer, objective, state, most_steps, pool, rows)
            return state, to_host(move)


@compiled
def _start(optimizer: optax.GradientTransformation, free: PyTree, may_converge: bool) -> _State:
    with _explaining_optimizer():
        own = jax.tree.map(jnp.asarray, optimizer.init(free))
    # A weakly typed number would change its type at the first update.
    own = jax.tree.map(lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a, own)
    zero, infinity = jnp.int32(0), jnp.full((), jnp.inf, jnp.result_type(float))
    gains = _Gains(infinity, zero, infinity, infinity) if may_converge else None
    return _State(own, free, free, infinity, zero, zero, gains)


@compiled
def _steps(
    optimizer: Any, objective: Objective, state: _State, most: Any, pool: Any, rows: Any
) -> tuple[_State, Move]:
    def step(carry: tuple[_State, Any], rows: Any) -> tuple[Any, Any]:
        state, left = carry
        own = objective if rows is None else objective._replace(rows=pool.take_points(rows))
        is_active = (left > 0) & (state.retreats <= _RETREATS)
        state, is_step = _step(optimizer, own, state, is_active)
        return (state, left - is_step.astype(left.dtype)), (state.value, is_step)

    length = 1 if rows is None else len(rows)
    (state, _), (values, is_step) = jax.lax.scan(step, (state, most), rows, length)
    status = Status.RUNNING if state.gains is None else state.gains.status(objective)
    status = jnp.where(state.retreats > _RETREATS, Status.LOST, status)
    reached = Evaluation.before(objective.position(state.last_good))._replace(value=state.value)
    return state, Move(values, is_step, reached, status)


def _step(
    optimizer: optax.GradientTransformation, objective: Objective, state: _State, is_active: Any
) -> tuple[_State, Any]:
    free, last_good = state.trial, state.last_good
    value, gradient = jax.value_and_grad(objective.value)(free)
    with _explaining_optimizer():
        extras = {"value": value, "grad": gradient, "value_fn": objective.value}
        update = optax.with_extra_args_support(optimizer).update
        updates, own = update(gradient, state.optimizer, free, **extras)
        trial = optax.apply_updates(free, updates)
    own = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), own, state.optimizer)
    leaves, gains = jax.tree.leaves(gradient), state.gains
    is_step = is_active & jnp.isfinite(value + sum(jnp.sum(0 * leaf) for leaf in leaves))
    if gains is not None:
        has_moved = jnp.any(objective.position(free) != objective.position(last_good))
        norm = jnp.linalg.norm(objective.position(gradient))
        gains = gains.after(objective, value, norm, has_moved)
    counted = state._replace(evaluations=state.evaluations + 1)
    stepped = _State(own, trial, free, value, 0 * state.retreats, counted.evaluations, gains)
    halfway = jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(a), (a + b) / 2, b), free, last_good)
    retreats = state.retreats + is_active.astype(state.retreats.dtype)
    return select(is_step, stepped, counted._replace(trial=halfway, retreats=retreats)), is_step


@contextlib.contextmanager
def _explaining_optimizer() -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            "learn gives the optimizer only gradients, values, and parameters with the fields "
            "kernel, penalty, mean, solver and loss. So labels and masks must be a function of all "
            "five, such as lambda p: jax.tree.map(label, p), and not a tree in the kernel's shape. "
            "An optimizer that needs more, as lookahead does, takes your own loop over "
            f"jk.objectives. It says: {str(error)[:200]}"
        ) from error


@functools.cache
def decaying_adam(steps: int) -> optax.GradientTransformation:
    """The default for batches. It is cached since a new optimizer would compile again."""
    return optax.adam(optax.cosine_decay_schedule(_BATCH_LEARNING_RATE, max(steps, 1)))
