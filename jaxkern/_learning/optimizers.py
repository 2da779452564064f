"""Any optax optimizer as a method of search."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxkern._errors import InputError
from jaxkern._kernel.base import Scalar
from jaxkern._learning.objective import Objective
from jaxkern._learning.state import Evaluation, Method, Move, Status

_RETREATS = 10  # They shorten a step a thousand times.
_PATIENCE = 50  # Steps without a gain; momentum can carry an optimizer uphill for some dozens.
_STEEP = 0.05  # At a minimum the gradient is below this part of the first one, or of the value.


class _State(NamedTuple):
    """That of the optimizer, and what tells that it has failed or converged."""

    optimizer: Any
    last_good: Float[Array, " size"]
    retreats: Int[Array, ""]
    level: Scalar  # The value at the last gain that counted.
    idle: Int[Array, ""]  # The steps since then. One that moved nothing is not counted.
    first_norm: Scalar  # That of the first gradient, and the least of any.
    least_norm: Scalar


class Optax(Method):
    """One update for each evaluation. A step to where the objective fails is halved."""

    optimizer: optax.GradientTransformation
    objective: Objective  # For an optimizer that evaluates it too, as a line search does.
    tolerance: Scalar | None  # The least relative gain of a step; `None` takes all the steps.

    def start(self, position: Float[Array, " size"]) -> _State:
        own = jax.tree.map(jnp.asarray, self.optimizer.init(self.objective.free(position)))
        # A weakly typed number would change its type at the first update.
        own = jax.tree.map(lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a, own)
        zero, infinity = jnp.int32(0), jnp.full((), jnp.inf, position.dtype)
        return _State(own, position, zero, infinity, zero, infinity, infinity)

    def advance(self, state: _State, evaluation: Evaluation) -> tuple[_State, Move]:
        position, is_good = evaluation.position, evaluation.is_finite
        halfway = jnp.where(
            jnp.isfinite(position), (state.last_good + position) / 2, state.last_good
        )
        retreat = lambda: (state._replace(retreats=state.retreats + 1), halfway)
        state, trial = jax.lax.cond(is_good, lambda: self._update(state, evaluation), retreat)
        status = jnp.where(state.retreats > _RETREATS, Status.LOST, Status.RUNNING)
        if self.tolerance is not None:
            is_steep = state.least_norm > _STEEP * jnp.maximum(
                state.first_norm, jnp.abs(state.level)
            )
            ending = jnp.where(is_steep, Status.STALLED, Status.CONVERGED)
            status = jnp.where(state.idle >= _PATIENCE, ending, status)
        return state, Move(trial, status, is_good, evaluation)

    def _update(self, state: _State, evaluation: Evaluation) -> tuple[_State, Array]:
        position, value, gradient = evaluation
        objective, free = self.objective, self.objective.free(position)
        tree = jax.tree.map(lambda a: jnp.where(a == -jnp.inf, 0, a), objective.free(gradient))
        function = lambda free: objective(objective.position(free))
        extras = {"value": value, "grad": tree, "value_fn": function}
        try:
            update = optax.with_extra_args_support(self.optimizer).update
            updates, own = update(tree, state.optimizer, free, **extras)
            trial = objective.position(optax.apply_updates(free, updates))
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                "The optimizer needs more than parameters, gradients and values, as lookahead "
                f"does, so it takes your own loop over jk.objectives. It says: {error}"
            ) from error

        least_gain = _PATIENCE * jnp.abs(value) * (0 if self.tolerance is None else self.tolerance)
        has_gained, norm = state.level - value > least_gain, jnp.linalg.norm(gradient)
        counts = (position != state.last_good).any() | (norm <= least_gain)
        return _State(
            optimizer=jax.tree.map(
                lambda new, old: jnp.asarray(new, old.dtype), own, state.optimizer
            ),
            last_good=position,
            retreats=jnp.zeros_like(state.retreats),
            level=jnp.where(has_gained, value, state.level),
            idle=jnp.where(has_gained, 0, state.idle + counts.astype(state.idle.dtype)),
            first_norm=jnp.where(state.first_norm < jnp.inf, state.first_norm, norm),
            least_norm=jnp.minimum(state.least_norm, norm),
        ), trial
