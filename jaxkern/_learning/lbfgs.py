"""L-BFGS with a line search that backs away from a failed solve.

The directions are optax's. Its line searches would compile the objective again, and they stall at
the NaN that a failed solve gives. This one follows Nocedal and Wright (2006), "Numerical
optimization", chapter 3: it extends a step that is still steep, and interpolates one that is too
long.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.state import Evaluation, Method, Move, Status, select

_CURVATURES = optax.scale_by_lbfgs(memory_size=30)  # Few kernels have more parameters.
_TRIALS = 20
_DECREASE, _CURVATURE = 1e-4, 0.9  # The usual constants of Wolfe's conditions.
_LONGEST_FIRST_TRIAL = 2.0  # In any one raw parameter, so a positive one grows e² times at most.
_QUIET_STEPS = 3  # One step may gain little by chance.
_STEEP = 0.01  # A gradient this large, over the value, is not that of a minimum.


class _Line(NamedTuple):
    """A search along one direction. Lengths count from `origin`."""

    origin: Evaluation
    direction: Float[Array, " size"]
    length: Scalar  # That of the trial.
    best: Evaluation
    best_length: Scalar
    trials: Int[Array, ""]
    has_shrunk: Bool[Array, ""]
    has_failed: Bool[Array, ""]

    @classmethod
    def along(cls, origin: Evaluation, direction: Array, length: Array) -> "_Line":
        no = jnp.zeros((), bool)
        return cls(origin, direction, length, origin, jnp.zeros_like(length), jnp.int32(0), no, no)

    def after(self, trial: Evaluation, least_gain: Scalar) -> tuple["_Line", Bool[Array, ""]]:
        """The line with its next trial, and whether that is to be taken."""
        length, derivative = self.length, jnp.sum(self.origin.gradient * self.direction)
        ceiling = self.best.value + _DECREASE * (length - self.best_length) * derivative
        is_lower = trial.is_finite & (trial.value < ceiling)
        is_steep = jnp.sum(trial.gradient * self.direction) < _CURVATURE * derivative
        extends = is_lower & is_steep & ~self.has_shrunk
        shrinks = ~is_lower & (self.best_length == 0) & (-derivative * length > least_gain)
        # The least of the parabola through the two values, kept from shrinking too far.
        excess = trial.value - self.origin.value - derivative * length
        fraction = jnp.where(
            trial.is_finite & (excess > 0), -derivative * length / (2 * excess), 0.25
        )
        return self._replace(
            length=length * jnp.where(extends, 3, jnp.clip(fraction, 0.1, 0.5)),
            best=select(is_lower, trial, self.best),
            best_length=jnp.where(is_lower, length, self.best_length),
            trials=self.trials + 1,
            has_shrunk=self.has_shrunk | shrinks,
            has_failed=self.has_failed | ~trial.is_finite,
        ), (extends | shrinks) & (self.trials + 1 < _TRIALS)


class _State(NamedTuple):
    """The line in hand, and what the earlier ones left."""

    line: _Line
    memory: Any
    quiet: Int[Array, ""]  # How many steps in a row have gained less than the tolerance.


class LBFGS(Method):
    """It ends when the relative gains stay below `tolerance`."""

    tolerance: Scalar
    scales: Float[Array, " size"]  # How far each coordinate can move before the objective is new.

    def start(self, position: Float[Array, " size"]) -> _State:
        """The first evaluation ends a line of no length, as it is lower than infinity."""
        zeros = jnp.zeros_like(position)
        origin = Evaluation(position, jnp.full((), jnp.inf, position.dtype), zeros)
        line = _Line.along(origin, zeros, jnp.ones((), position.dtype))
        return _State(line, _CURVATURES.init(position), jnp.int32(0))

    def advance(self, state: _State, evaluation: Evaluation) -> tuple[_State, Move]:
        origin = state.line.origin
        least_gain = self.tolerance * jnp.abs(origin.value)
        line, goes_on = state.line.after(evaluation, least_gain)
        here, has_moved = line.best, line.best_length > 0
        is_quiet = jnp.isfinite(origin.value) & (origin.value - here.value <= least_gain)
        quiet = jnp.where(has_moved, jnp.where(is_quiet, state.quiet + 1, 0), state.quiet)

        # Without a positive curvature the memory misleads, so the next line goes straight down.
        curvature = jnp.sum((here.position - origin.position) * (here.gradient - origin.gradient))
        memory = select(curvature > 0, state.memory, _CURVATURES.init(here.position))
        gradient = here.gradient * self.scales
        newton, memory = _CURVATURES.update(gradient, memory, here.position / self.scales)
        steepest = gradient / jnp.max(jnp.abs(gradient))
        step = jnp.where(curvature > 0, newton, steepest / jnp.linalg.norm(steepest))
        length = jnp.minimum(1, _LONGEST_FIRST_TRIAL / jnp.max(jnp.abs(step)))
        turned = _State(_Line.along(here, -step * self.scales, length), memory, quiet)

        was_steepest = state.memory.count <= 1
        is_over = (quiet >= _QUIET_STEPS) | (~has_moved & was_steepest) | ~gradient.any()
        is_blocked = line.has_failed & (jnp.linalg.norm(gradient) > _STEEP * jnp.abs(here.value))
        ending = jnp.where(is_blocked, Status.BLOCKED, Status.CONVERGED)
        state = select(goes_on, state._replace(line=line), turned)
        trial = state.line.origin.position + state.line.length * state.line.direction
        status = jnp.where(is_over & ~goes_on, ending, Status.RUNNING)
        return state, Move(trial, status, has_moved & ~goes_on, here)
