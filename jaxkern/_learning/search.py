"""The search for the best setting of a problem, apart from the solve that follows it."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import optax
from jaxtyping import PRNGKeyArray

from jaxkern._errors import ConvergenceWarning, SolveError, warn
from jaxkern._kernel.base import Scalar
from jaxkern._learning.batches import on_all_rows, on_batches
from jaxkern._learning.descent import Step, lbfgs_steps, optax_steps, until_level
from jaxkern._learning.loss import Loss, Setting
from jaxkern._parameters.parameter import trainable
from jaxkern._parameters.stored import replace
from jaxkern._runtime.progress import progress_bar
from jaxkern.solvers._problem import Problem

_MOST_STEPS = 1000
_BATCH_STEPS, _BATCH_LEARNING_RATE = 200, 0.1
_TOLERANCE = {4: 1e-6, 8: 1e-8}  # The least relative gain that counts, by the size of a float.
_STEPS_KEPT = 16


class Outcome(NamedTuple):
    history: list[float]
    records: list[Setting]  # The last few settings that were each the best so far.


def search(
    start: Setting,
    problem: Problem,
    objective: Callable[..., Scalar],
    options: tuple[str, ...] = (),
    *,
    optimizer: Any = None,
    steps: int | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
) -> Outcome:
    """Minimise `objective`, which is passed the named `options`, over the data of `problem`."""
    free, held = eqx.partition(start, _movable(start))
    loss = Loss(objective, held, problem, key, options)
    tolerance = _TOLERANCE[problem.dtype.itemsize]
    if batch_size is not None and batch_size < problem.rows:
        steps = _BATCH_STEPS if steps is None else steps
        schedule = optax.cosine_decay_schedule(_BATCH_LEARNING_RATE, max(steps, 1))
        batches = on_batches(loss, batch_size, key)
        loss = next(batches)
        descent = optax_steps(batches, free, optimizer or optax.adam(schedule), judge=loss)
    elif optimizer is None:
        loss = on_all_rows(loss)
        descent = lbfgs_steps(loss, free, tolerance)
    else:
        loss = on_all_rows(loss)
        descent = optax_steps(itertools.repeat(loss), free, optimizer)
        descent = until_level(descent, tolerance) if steps is None else descent
    history, records = _follow(descent, steps, loss)
    return Outcome(history, [loss.setting(step.free) for step in records] or [start])


def _movable(setting: Setting) -> Setting:
    """The mask of what is learned. A mean that is a number or a plain function is not."""
    mask = trainable(setting)
    is_learned = {
        "mean": isinstance(setting.mean, eqx.Module),
        "solver": setting.solver is not None and setting.solver._is_learned,
    }
    held = [name for name in is_learned if not is_learned[name]]
    return replace(mask, **{name: jax.tree.map(lambda _: False, vars(mask)[name]) for name in held})


def _follow(
    descent: Iterator[Step], limit: int | None, loss: Loss
) -> tuple[list[float], list[Step]]:
    """Every value of a descent, and the last few steps that were each the best so far."""
    history: list[float] = []
    records: collections.deque[Step] = collections.deque(maxlen=_STEPS_KEPT)
    with progress_bar("learning", limit) as bar:
        for step in itertools.islice(descent, _MOST_STEPS if limit is None else limit):
            if not history and not math.isfinite(step.value):
                _explain_bad_start(loss, step)
            history.append(step.value)
            if not records or step.value < records[-1].value:
                records.append(step)
            bar.set_postfix(objective=f"{step.value:.6g}", refresh=False)
            bar.update()
    if limit is None and len(history) == _MOST_STEPS:
        warn(
            f"learn had not converged after {_MOST_STEPS} steps. Pass more steps, or start from "
            "parameters nearer the scale of the data.",
            ConvergenceWarning,
        )
    return history, list(records)


def _explain_bad_start(loss: Loss, step: Step) -> None:
    value = loss(step.free)  # Outside a trace, a built-in objective raises with the cause.
    fault = "gradient of the objective" if math.isfinite(value) else "objective"
    raise SolveError(
        f"The {fault} is NaN or infinite at the starting parameters. If the kernel is your own, "
        "jk.check(k, X) tests its gradients; a square root of a distance of 0 is the usual cause."
    )
