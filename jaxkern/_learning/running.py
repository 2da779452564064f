"""Running a search: as one program under a trace, and otherwise watched and judged from Python."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from tqdm import tqdm

from jaxkern._errors import SolveError
from jaxkern._learning.method import Status
from jaxkern._learning.minimise import Found, Record
from jaxkern._learning.result import Ending
from jaxkern._learning.search import Outcome, Plan, explain_bad_start, search
from jaxkern._learning.verdict import (
    warn_of_divergence,
    warn_of_ending,
    warn_of_offset,
    warn_of_poor_fit,
)
from jaxkern._model.model import Model
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.progress import progress_bar
from jaxkern._runtime.tracing import is_concrete, is_tracing, stop_gradient


@dataclasses.dataclass(frozen=True)
class Step:
    """What the `callback` of `learn` is shown.

    Attributes:
        step: How many steps have been taken, which is the length of the history so far.
        objective: Its value at the last of them.
        validation: The score there on the validation rows, or `None` if there are none.
        model: A function of no arguments, which solves for the model at that step.
    """

    step: int
    objective: float
    validation: float | None
    model: Callable[[], Model]


@dataclasses.dataclass
class _Watch:
    """It keeps the latest record for Ctrl-C, moves the bar, and calls the user's callback."""

    ending: Ending
    bar: tqdm
    callback: Callable[[Step], Any] | None
    record: Record | None = None

    def __call__(self, record: Record, here: Found) -> bool:
        self.record, count, value = record, int(record.length), float(here.at.value)
        self.bar.set_postfix(objective=f"{value:.6g}", refresh=False)
        self.bar.update(count - self.bar.n)
        score = float(here.score) if self.ending.is_validated else None
        model = lambda: self.ending.model(record, here)
        return bool(self.callback and self.callback(Step(count, value, score, model)))


def run(plan: Plan, ending: Ending, callback: Callable[[Step], Any] | None) -> Model:
    with jax.debug_nans(False):  # A healthy search may try a step at which the solve fails.
        if is_tracing():
            outcome = stop_gradient(compiled(search)(stop_gradient(plan)))
        else:
            outcome = _watched(plan, ending, callback)
    if is_concrete(outcome) and not outcome.record.length and plan.limit:
        explain_bad_start(plan.objective, outcome.first)
    if is_concrete(outcome) and not outcome.record.best.score < np.inf and plan.limit:
        raise SolveError(
            "The score on the validation rows was never finite. The solve for them may fail, so "
            "raise the penalty; or all of them have a weight of 0."
        )
    model = ending.model(outcome.record, outcome.record.best, outcome.first, outcome.scales)
    if not is_tracing():
        _judge(plan, ending, outcome, model)
    return model


def _watched(plan: Plan, ending: Ending, callback: Any) -> Outcome:
    with progress_bar("learning", plan.steps) as bar:
        watch = _Watch(ending, bar, callback)
        try:
            return search(plan, watch)
        except KeyboardInterrupt as interrupt:
            if (record := watch.record) is not None:
                interrupt.model = ending.model(record, record.best)  # type: ignore[attr-defined]
            raise


def _judge(plan: Plan, ending: Ending, outcome: Outcome, model: Model) -> None:
    (best, history, count), objective = outcome.record, plan.objective
    values, status = np.asarray(history[:count]), int(best.status)
    if warn_of_ending(status, values, is_own_limit=plan.steps is None):
        return
    if objective.ceiling is not None:
        warn_of_offset(objective.at(objective.free(best.at.position))[0], objective.ceiling)
    has_searched = best.at.position.size and status != Status.STOPPED
    if ending.has_batches and not ending.is_validated:
        warn_of_divergence(values)
    elif not ending.has_batches and outcome.baseline is not None and has_searched:
        own = eqx.combine(objective.free(best.at.position), objective.start).penalty.value
        whole = np.asarray(model.penalty) / best.noise_factor
        is_at_floor = bool(np.any(np.asarray(own) < whole / 2))
        learned = ending.rows.changed(penalty=model.penalty)
        warn_of_poor_fit(float(best.at.value), outcome.baseline, learned, is_at_floor)
