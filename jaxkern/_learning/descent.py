"""The two ways to walk downhill. Each yields its steps, and ends if it converges."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from jaxkern._errors import ConvergenceWarning, warn
from jaxkern._learning import lbfgs
from jaxkern._learning.loss import Loss, value, value_and_gradient
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import all_finite
from jaxkern._runtime.compilation import compiled

_RETREATS = 10
_PATIENCE = 50


class Step(NamedTuple):
    free: PyTree
    value: float


def lbfgs_steps(loss: Loss, start: PyTree, tolerance: float) -> Iterator[Step]:
    leaves, layout = jax.tree.flatten(start)
    ends = np.cumsum([leaf.size for leaf in leaves], dtype=int)

    def flatten(tree: PyTree) -> np.ndarray:
        return np.concatenate(
            [np.zeros(0), *(np.ravel(np.asarray(a)) for a in jax.tree.leaves(tree))]
        )

    def unflatten(position: np.ndarray) -> PyTree:
        pieces = zip(np.split(position, ends), leaves, strict=False)
        return jax.tree.unflatten(
            layout,
            [
                jax.device_put(piece.reshape(leaf.shape).astype(leaf.dtype))
                for piece, leaf in pieces
            ],
        )

    def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
        objective, gradient = value_and_gradient(loss, unflatten(position))
        return float(objective), flatten(gradient)

    # Solves fail when the penalty is too small, so that is what to hold when they do.
    marks = jax.tree.map(lambda leaf: np.zeros(leaf.shape), start)
    marks = replace(marks, penalty=jax.tree.map(np.ones_like, vars(marks)["penalty"]))
    for iterate in lbfgs.minimize_along_edge(
        evaluate, flatten(start), tolerance, flatten(marks) > 0
    ):
        yield Step(unflatten(iterate.position), iterate.value if iterate.is_finite else np.nan)


def optax_steps(
    losses: Iterator[Loss], start: PyTree, optimizer: Any, judge: Loss | None = None
) -> Iterator[Step]:
    """One update for each of `losses`. If they differ, `judge` gives values that compare."""
    free, last_good, state = start, None, optimizer.init(start)
    for loss in losses:
        objective, gradient = value_and_gradient(loss, free)
        for _ in range(_RETREATS):
            if last_good is None or all_finite((objective, gradient)):
                break
            free = _halfway(last_good, free)
            objective, gradient = value_and_gradient(loss, free)
        if not all_finite((objective, gradient)):
            if last_good is None:
                yield Step(free, np.nan)
            warn(
                "Learning stepped to where the solve fails and could not recover, so the best "
                "earlier step is returned. Lower the learning rate, or bound the penalty from "
                "below with jk.bounded.",
                ConvergenceWarning,
            )
            return
        yield Step(free, float(objective if judge is None else value(judge, free)))
        last_good = free
        free, state = _update(optimizer, loss, free, state, objective, gradient)


def until_level(steps: Iterator[Step], tolerance: float) -> Iterator[Step]:
    """`steps`, ended once the best value has hardly moved for a while."""
    bests: collections.deque[float] = collections.deque(maxlen=_PATIENCE)
    for step in steps:
        yield step
        bests.append(min(step.value, bests[-1]) if bests else step.value)
        if len(bests) == _PATIENCE and bests[0] - bests[-1] <= _PATIENCE * tolerance * abs(
            bests[-1]
        ):
            return


@jax.jit
def _halfway(good: PyTree, bad: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(b), (a + b) / 2, a), good, bad)


@compiled
def _update(
    optimizer: Any, loss: Loss, free: PyTree, state: Any, objective: Any, gradient: PyTree
) -> tuple[PyTree, Any]:
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, free, value=objective, grad=gradient, value_fn=lambda free: loss(free)
    )
    return optax.apply_updates(free, updates), state
