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
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import array_module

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
        xp = array_module(origin.value)
        no = xp.zeros((), bool)
        return cls(origin, direction, length, origin, xp.zeros_like(length), xp.int32(0), no, no)

    @classmethod
    def before(cls, position: Float[Array, " size"]) -> "_Line":
        """A line of no length, which the first evaluation ends, as that is lower than infinity."""
        xp = array_module(position)
        zeros, one = xp.zeros_like(position), xp.ones((), position.dtype)
        return cls.along(Evaluation(position, xp.inf * one, zeros), zeros, one)

    def after(self, trial: Evaluation, least_gain: Scalar) -> tuple["_Line", Bool[Array, ""]]:
        """The line with its next trial, and whether that is to be taken."""
        xp = array_module(trial.value)
        length, derivative = self.length, xp.sum(self.origin.gradient * self.direction)
        ceiling = self.best.value + _DECREASE * (length - self.best_length) * derivative
        is_lower = trial.is_finite & (trial.value < ceiling)
        is_steep = xp.sum(trial.gradient * self.direction) < _CURVATURE * derivative
        extends = is_lower & is_steep & ~self.has_shrunk
        shrinks = ~is_lower & (self.best_length == 0) & (-derivative * length > least_gain)
        # The least of the parabola through the two values, kept from shrinking too far.
        excess = trial.value - self.origin.value - derivative * length
        fraction = xp.where(
            trial.is_finite & (excess > 0), -derivative * length / (2 * excess), 0.25
        )
        return self._replace(
            length=length * xp.where(extends, 3, xp.clip(fraction, 0.1, 0.5)),
            best=select(is_lower, trial, self.best),
            best_length=xp.where(is_lower, length, self.best_length),
            trials=self.trials + 1,
            has_shrunk=self.has_shrunk | shrinks,
            has_failed=self.has_failed | ~trial.is_finite,
        ), (extends | shrinks) & (self.trials + 1 < _TRIALS)


class _State(NamedTuple):
    """The line in hand, and what the earlier ones left."""

    line: _Line
    memory: Any
    quiet: Int[Array, ""]  # How many steps in a row have gained less than the tolerance.
    is_steepest: Bool[Array, ""]  # Whether the line goes straight down.


class LBFGS(Method):
    """It ends when the relative gains stay below `tolerance`."""

    tolerance: Scalar
    scales: Float[Array, " size"]  # How far each coordinate can move before the objective is new.
    least_gain: Any = 0.0

    def start(self, position: Float[Array, " size"]) -> _State:
        return _State(
            _Line.before(position), _CURVATURES.init(position), jnp.int32(0), jnp.bool(True)
        )

    def restarted(self, state: _State, position: Array, condition: Bool[Array, ""]) -> _State:
        """If `condition`, a new descent. Its first line has no curvature, so the memory clears."""
        fresh = _Line.before(position), 0 * state.quiet
        line, quiet = select(condition, fresh, (state.line, state.quiet))
        return state._replace(line=line, quiet=quiet)

    def advance(self, state: _State, evaluation: Evaluation) -> tuple[_State, Move]:
        xp, origin = array_module(evaluation.value), state.line.origin
        least_gain = self.tolerance * xp.abs(origin.value) + xp.asarray(
            self.least_gain, origin.value.dtype
        )
        line, goes_on = state.line.after(evaluation, least_gain)
        here, has_moved = line.best, line.best_length > 0
        is_quiet = xp.isfinite(origin.value) & (origin.value - here.value <= least_gain)
        quiet = xp.where(has_moved, xp.where(is_quiet, state.quiet + 1, 0), state.quiet)

        # Without a positive curvature the memory misleads, so the next line goes straight down.
        curvature = xp.sum((here.position - origin.position) * (here.gradient - origin.gradient))
        is_steepest, gradient = ~(curvature > 0), here.gradient * self.scales
        newton, memory = _remember(
            state.memory, here.position / self.scales, gradient, is_steepest, goes_on
        )
        steepest = gradient / xp.max(xp.abs(gradient))
        step = xp.where(is_steepest, steepest / xp.linalg.norm(steepest), xp.asarray(newton))
        length = xp.minimum(1, _LONGEST_FIRST_TRIAL / xp.max(xp.abs(step)))
        turned = _Line.along(here, -step * self.scales, length), quiet, is_steepest

        is_over = (quiet >= _QUIET_STEPS) | (~has_moved & state.is_steepest) | ~gradient.any()
        is_blocked = line.has_failed & (xp.linalg.norm(gradient) > _STEEP * xp.abs(here.value))
        ending = xp.where(is_blocked, Status.BLOCKED, Status.CONVERGED)
        line, quiet, is_steepest = select(goes_on, (line, state.quiet, state.is_steepest), turned)
        trial = line.origin.position + line.length * line.direction
        status = xp.where(is_over & ~goes_on, ending, Status.RUNNING)
        return _State(line, memory, quiet, is_steepest), Move(
            trial, status, has_moved & ~goes_on, here
        )


@compiled
def _remember(memory: Any, position: Array, gradient: Array, forgets: Array, skips: Array) -> Any:
    """The quasi-Newton step at a new point, and the memory with that point unless it `skips` it."""
    earlier = select(forgets, _CURVATURES.init(position), memory)
    step, later = _CURVATURES.update(gradient, earlier, position)
    return step, select(skips, memory, later)
