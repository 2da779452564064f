"""What a search is made of: evaluations, the methods that answer them, and its state.

The arithmetic of a step is slight, and would take far longer to compile than to do. So where its
numbers are concrete NumPy does it, from the same source.
"""

import abc
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._runtime.tracing import array_module, is_concrete

_Tree = TypeVar("_Tree")


class Status:
    """Whether a search has ended, and why. They are plain integers, which arrays can hold."""

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    BAD_START = 3  # The objective or its gradient is not finite there.
    LOST = 4  # An optimizer stepped to where they are not finite, and found no way back.
    BLOCKED = 5  # They are not finite just downhill.
    STALLED = 6  # An optimizer no longer gains, although the gradient is large.


class Evaluation(NamedTuple):
    """The objective at a position."""

    position: Float[Array, " size"]
    value: Scalar
    gradient: Float[Array, " size"]

    @property
    def is_finite(self) -> Bool[Array, ""]:
        xp = array_module(self.value)
        return xp.isfinite(self.value) & xp.isfinite(self.gradient).all()


class Move(NamedTuple):
    """How a method answers an evaluation."""

    trial: Float[Array, " size"]  # Where to evaluate next.
    status: Int[Array, ""]
    is_step: Bool[Array, ""]  # Whether `reached` goes into the history.
    reached: Evaluation


class Method(eqx.Module):
    """A way downhill that asks for one evaluation at a time, so the objective compiles once."""

    @abc.abstractmethod
    def start(self, position: Float[Array, " size"]) -> Any:
        """The method's own state before the first evaluation, which is at `position`."""

    @abc.abstractmethod
    def advance(self, state: Any, evaluation: Evaluation) -> tuple[Any, Move]: ...


class State(NamedTuple):
    """All that a search carries from one evaluation to the next."""

    trial: Float[Array, " size"]
    best: Float[Array, " size"]
    least: Scalar  # The value at `best`.
    history: Float[Array, " capacity"]
    steps: Int[Array, ""]
    limit: Int[Array, ""]
    status: Int[Array, ""]
    is_done: Bool[Array, ""]
    method: Any

    @classmethod
    def start(cls, method: Method, position: Array, limit: Array, capacity: int) -> "State":
        status = jnp.where(limit > 0, Status.RUNNING, Status.OUT_OF_STEPS).astype(limit.dtype)
        least, history = (
            jnp.full(n, v, position.dtype) for n, v in [((), jnp.inf), (capacity, jnp.nan)]
        )
        steps, own = jnp.zeros_like(limit), method.start(position)
        return cls(position, position, least, history, steps, limit, status, limit <= 0, own)


def advance(
    method: Method, state: State, value: Scalar, gradient: Array, judged: Scalar | None
) -> State:
    """The state after an evaluation at its trial. A `judged` value is recorded in its place."""
    xp = array_module(value)
    evaluation = Evaluation(state.trial, value, gradient)
    own, move = method.advance(state.method, evaluation)
    value = move.reached.value if judged is None else judged
    is_best = move.is_step & (value < state.least)
    steps = state.steps + move.is_step.astype(state.steps.dtype)
    is_spent = (move.status == Status.RUNNING) & (steps >= state.limit)
    status = xp.where(is_spent, Status.OUT_OF_STEPS, move.status)
    status = xp.where((state.steps == 0) & ~evaluation.is_finite, Status.BAD_START, status)
    is_slot = move.is_step & (xp.arange(len(state.history)) == state.steps)
    return state._replace(
        trial=move.trial,
        best=xp.where(is_best, move.reached.position, state.best),
        least=xp.where(is_best, value, state.least),
        history=xp.where(is_slot, value, state.history),
        steps=steps,
        status=status.astype(steps.dtype),
        is_done=status != Status.RUNNING,
        method=own,
    )


def select(condition: Bool[Array, ""], first: _Tree, second: _Tree) -> _Tree:
    """`where` on two trees."""
    if is_concrete(condition):
        return first if condition else second
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
