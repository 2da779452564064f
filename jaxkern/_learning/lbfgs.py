"""L-BFGS with a line search that backs away from a failed solve.

The line searches of optax would compile the objective again, and they stall at the NaN that a
failed solve gives. This one follows Nocedal and Wright (2006), "Numerical optimization", chapter 3:
it extends a step that is still steep, and interpolates one that is too long.
"""

from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.method import Evaluation, Method, Move, Status
from jaxkern._learning.objective import Objective, Position, value_and_gradient
from jaxkern._runtime.iteration import select
from jaxkern._runtime.tracing import numerics

_MOST_PAIRS, _PAIRS_PER_PARAMETER = 30, 4
_TRIALS = 20
_DECREASE, _CURVATURE = 1e-4, 0.9  # The usual constants of Wolfe's conditions.
_LONGEST_FIRST_TRIAL = 2.0  # In any one raw parameter, so a positive one grows e² times at most.
_QUIET_STEPS, _NO_PROMISE = 3, 0.01
_STEEP = 0.01  # A gradient this large, over the objective's magnitude, is not that of a minimum.


class _Memory(NamedTuple):
    """The latest steps S and changes of gradient Y. An empty place holds zeros.

    This is the compact form of Byrd, Nocedal and Schnabel (1994), which needs no loop.
    """

    steps: Float[Array, "pairs size"]
    changes: Float[Array, "pairs size"]
    inverse: Float[Array, "pairs pairs"]  # Of the upper triangle of S Yᵀ.

    @classmethod
    def empty(cls, position: Position) -> "_Memory":
        pairs = min(_MOST_PAIRS, _PAIRS_PER_PARAMETER * len(position) + 1)
        zeros = lambda columns: numerics().zeros((pairs, columns), position.dtype)
        return cls(zeros(len(position)), zeros(len(position)), zeros(pairs))

    def including(self, step: Position, change: Position) -> "_Memory":
        """With this pair in place of the oldest. The inverse gains a column, and needs no solve."""
        xp, (steps, changes, _), kept = numerics(), self, self.inverse[1:, 1:]
        column = xp.append(-_times(kept, _times(steps[1:], change)), xp.ones(1, step.dtype))
        below = xp.vstack([kept, xp.zeros((1, len(kept)), step.dtype)])
        inverse = xp.hstack([below, column[:, None] / xp.sum(step * change)])
        return _Memory(xp.vstack([steps[1:], step]), xp.vstack([changes[1:], change]), inverse)

    def solve(self, gradient: Position) -> Position:
        """The estimate of the inverse Hessian, times `gradient`."""
        steps, changes, inverse = self
        curvatures = (steps * changes).sum(axis=1)
        weights = _times(inverse, _times(steps, gradient))
        rest = (gradient - _times(changes.T, weights)) * curvatures[-1] / (changes[-1] ** 2).sum()
        weights = _times(inverse.T, curvatures * weights - _times(changes, rest))
        return rest + _times(steps.T, weights)


def _times(matrix: Array, vector: Array) -> Array:
    """A call of BLAS would leave its threads spinning while the objective runs."""
    return (matrix * vector[None, :]).sum(axis=1)


class _Line(NamedTuple):
    """A search along one direction. Lengths count from `origin`."""

    origin: Evaluation
    direction: Position
    length: Scalar  # That of the trial.
    best: Evaluation
    best_length: Scalar
    trials: Int[Array, ""]
    has_shrunk: Bool[Array, ""]
    has_failed: Bool[Array, ""]

    @classmethod
    def along(cls, origin: Evaluation, direction: Array, length: Array) -> "_Line":
        xp = numerics()
        no = xp.zeros((), bool)
        return cls(origin, direction, length, origin, xp.zeros_like(length), xp.int32(0), no, no)

    def after(self, trial: Evaluation, least_gain: Scalar) -> tuple["_Line", Bool[Array, ""]]:
        """The line with its next trial, and whether that is to be taken."""
        xp = numerics()
        length, derivative = self.length, xp.sum(self.origin.gradient * self.direction)
        ceiling = self.best.value + _DECREASE * (length - self.best_length) * derivative
        is_lower = trial.is_finite & (trial.value < ceiling)
        is_steep = xp.sum(trial.gradient * self.direction) < _CURVATURE * derivative
        extends = is_lower & is_steep & ~self.has_shrunk
        shrinks = ~is_lower & (self.best_length == 0) & (-derivative * length > least_gain)
        # The least of the parabola through the two values, kept from shrinking too far.
        excess = trial.value - self.origin.value - derivative * length
        is_convex = trial.is_finite & (excess > 0)
        fraction = xp.where(is_convex, -derivative * length / (2 * excess), 0.25)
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
    memory: _Memory
    quiet: Int[Array, ""]  # How many steps in a row have gained less than the least gain.
    is_steepest: Bool[Array, ""]  # Whether the line goes straight down.


class LBFGS(Method):
    """It ends when its steps gain less than the objective's least gain, plus `least_gain`."""

    least_gain: float = 0.0

    def start(self, objective: Objective | None, position: Position) -> _State:
        """The first line has no length, and the first evaluation ends it."""
        xp, origin = numerics(), Evaluation.before(position)
        line = _Line.along(origin, origin.gradient, xp.ones((), position.dtype))
        return _State(line, _Memory.empty(position), xp.int32(0), xp.ones((), bool))

    def resumed(self, state: _State, position: Position) -> _State:
        return self.start(None, position)

    def advance(self, objective: Objective, state: _State, most_steps: Any) -> tuple[_State, Move]:
        xp, origin = numerics(), state.line.origin
        position = origin.position + state.line.length * state.line.direction
        trial = Evaluation(position, *map(xp.asarray, value_and_gradient(objective, position)))
        least_gain = objective.least_gain(origin.value) + self.least_gain
        line, goes_on = state.line.after(trial, least_gain)
        here, has_moved = line.best, line.best_length > 0
        is_quiet = xp.isfinite(origin.value) & (origin.value - here.value <= least_gain)
        quiet = xp.where(has_moved, xp.where(is_quiet, state.quiet + 1, 0), state.quiet)
        gradient = here.gradient * self.scales
        turned = self._turned(state.memory, origin, here, quiet)

        # One step may gain little by chance, unless the next one promises even less.
        promise = -xp.sum(here.gradient * turned.line.direction)
        is_over = (quiet >= _QUIET_STEPS) | (quiet > 0) & (promise < _NO_PROMISE * least_gain)
        is_over = is_over | (~has_moved & state.is_steepest) | ~gradient.any()
        is_steep = xp.linalg.norm(gradient) > _STEEP * objective.magnitude(here.value)
        ending = xp.where(line.has_failed & is_steep, Status.BLOCKED, Status.CONVERGED)
        status = xp.where(is_over & ~goes_on, ending, Status.RUNNING)
        move = Move(here.value[None], (has_moved & ~goes_on)[None], here, status)
        return select(goes_on, state._replace(line=line), turned), move

    def _turned(self, memory: _Memory, origin: Evaluation, here: Evaluation, quiet: Any) -> _State:
        """The state on the next line, after a step from `origin` to `here`."""
        xp, gradient = numerics(), here.gradient * self.scales
        step = (here.position - origin.position) / self.scales
        change = gradient - origin.gradient * self.scales
        newton = (memory := memory.including(step, change)).solve(gradient)
        # Without a positive curvature the memory misleads, so the next line goes straight down.
        is_steepest = ~((xp.sum(step * change) > 0) & xp.isfinite(newton).all())
        steepest = gradient / xp.max(xp.abs(gradient), initial=0)
        step = xp.where(is_steepest, steepest / xp.linalg.norm(steepest), newton)
        length = xp.minimum(1, _LONGEST_FIRST_TRIAL / xp.max(xp.abs(step), initial=0))
        memory = select(is_steepest, _Memory.empty(step), memory)
        return _State(_Line.along(here, -step * self.scales, length), memory, quiet, is_steepest)
