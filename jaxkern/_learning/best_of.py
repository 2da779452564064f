"""The best of several starts: a first descent from each, and then the most promising go on."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.method import Evaluation, Status
from jaxkern._learning.minimise import Record, Search, minimise
from jaxkern._learning.objective import Position
from jaxkern._runtime.iteration import iterate
from jaxkern._runtime.tracing import numerics


class Starts(NamedTuple):
    """Where to start, in order, and what calls for each descent.

    The level is the value that the last descent of the full length reached, or any lower one since.
    """

    positions: Float[Array, "count size"]
    steps: Int[Array, " count"]  # Of each first descent. One that is cut short is a trial.
    bars: Float[Array, " count"]  # A start is tried if the level is above its bar.
    # The best trial that is left goes on if it is below the level, or if that is above these.
    final_bars: Float[Array, " finalists"]
    scaling: Any = None  # The step that multiplies kernel and penalty by e, if it is a likelihood.
    targets: Any = None  # Their number.

    @classmethod
    def of(cls, positions: Float[Array, "count size"], steps: int) -> "Starts":
        """Each is tried for so many steps, and the best goes on."""
        always = lambda count: np.full(count, -np.inf, positions.dtype)
        count = len(positions)
        return cls(positions, np.full(count, steps, np.int32), always(count), always(1))  # type: ignore[arg-type]

    def promise(self, at: Evaluation) -> tuple[Position, Scalar]:
        """Where a trial would go on, which is at its best overall scale, and the value there.

        Along `scaling` a likelihood is a + (n s + m exp(−s))/2, and its gradient gives m.
        """
        if self.scaling is None:
            return at.position, at.value
        xp = numerics()
        ratio = xp.maximum(1 - 2 * xp.sum(at.gradient * self.scaling) / self.targets, 1e-3)
        value = at.value + self.targets * (1 - ratio + xp.log(ratio)) / 2
        return at.position + xp.log(ratio) * self.scaling, value


class _Race(NamedTuple):
    """What the descents so far have left."""

    record: Record
    is_untried: Bool[Array, " count"]
    positions: Float[Array, "count size"]  # Where each start begins, or would go on.
    promises: Float[Array, " count"]  # Infinite unless it is a trial that may go on.
    level: Scalar
    finalists: Int[Array, ""]


def best_of(search: Search, starts: Starts, steps: Any, capacity: int) -> Record:
    """The record of all descents, of which none is longer than `steps`."""
    xp, count = numerics(), len(starts.positions)
    budgets, bars, final_bars = map(xp.asarray, starts[1:4])

    def plan(race: _Race) -> tuple[Any, Any, Any]:
        """Whether there is another descent, whether it is a first one, and from which start."""
        is_due = race.is_untried & (race.level > bars)
        pick, rank = xp.argmin(race.promises), xp.minimum(race.finalists, len(final_bars) - 1)
        is_wanted = (race.promises[pick] < race.level) | (race.level > final_bars[rank])
        goes_on = is_wanted & (race.promises[pick] < xp.inf) & (race.finalists < len(final_bars))
        is_any = (is_due.any() | goes_on) & (race.record.best.status != Status.STOPPED)
        return is_any, is_due.any(), xp.where(is_due.any(), xp.argmax(is_due), pick)

    def descend(race: _Race) -> _Race:
        _, is_first, number = plan(race)
        budget = xp.where(is_first, xp.minimum(budgets[number], steps), steps).astype(np.int32)
        found, record = minimise(search, race.positions[number], budget, race.record)
        is_own, is_trial, value = xp.arange(count) == number, budget < steps, found.at.value
        position, promise = starts.promise(found.at)
        level = xp.where(is_first, value, xp.minimum(race.level, value))
        return _Race(
            record,
            race.is_untried & ~is_own,
            xp.where(is_own[:, None], position[None], race.positions),
            xp.where(is_own, xp.where(is_trial, promise, xp.inf), race.promises),
            xp.where(is_trial, race.level, level),
            race.finalists + (~is_first).astype(np.int32),
        )

    record = Record.empty(search.objective, starts.positions[0], capacity)
    never = xp.full(count, xp.inf, starts.positions.dtype)
    race = _Race(record, xp.full(count, steps > 0), starts.positions, never, never[0], xp.int32(0))
    return iterate(descend, race, lambda race: ~plan(race)[0]).record
