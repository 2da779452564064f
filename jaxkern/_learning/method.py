"""What a way downhill is given, and what it answers.

The arithmetic of a search is slight, and would take far longer to compile than to do. So outside a
trace NumPy does it, from the same source.
"""

import abc
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.objective import Objective, Position
from jaxkern._runtime.tracing import numerics


class Status:
    """Whether a descent has ended, and why. They are plain integers, which arrays can hold."""

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    BAD_START = 3  # The objective or its gradient is not finite there.
    LOST = 4  # An optimizer stepped to where they are not finite, and found no way back.
    BLOCKED = 5  # They are not finite just downhill.
    STALLED = 6  # An optimizer no longer gains, although the gradient is large.
    OVERFITS = 7  # The validation score no longer improves.
    STOPPED = 8  # By the user's callback.


class Evaluation(NamedTuple):
    """The objective at a position."""

    position: Position
    value: Scalar
    gradient: Position

    @classmethod
    def before(cls, position: Position) -> "Evaluation":
        """What any evaluation that succeeds will improve on."""
        xp = numerics()
        return cls(position, xp.full((), xp.inf, position.dtype), xp.zeros_like(position))

    @property
    def is_finite(self) -> Bool[Array, ""]:
        xp = numerics()
        return xp.isfinite(self.value) & xp.isfinite(self.gradient).all()


class Move(NamedTuple):
    """The outcome of a group of evaluations."""

    values: Float[Array, " group"]
    is_step: Bool[Array, " group"]  # A trial that failed or was turned down is none.
    reached: Evaluation  # At the last step.
    status: Int[Array, ""]


class Method(eqx.Module):
    """A way downhill that evaluates the objective in one place, so that it compiles once."""

    scales: Any = eqx.field(default=1.0, kw_only=True)  # The step scale of each parameter.

    @property
    def is_stochastic(self) -> bool:
        """Whether each step sees other rows, so that values do not compare."""
        return False

    @abc.abstractmethod
    def start(self, objective: Objective, position: Position) -> Any:
        """The method's own state before the first evaluation, which is at `position`."""

    @abc.abstractmethod
    def advance(self, objective: Objective, state: Any, most_steps: Any) -> tuple[Any, Move]: ...

    @abc.abstractmethod
    def resumed(self, state: Any, position: Position) -> Any:
        """The state in which to go on once the objective has changed. `position` was the best."""
