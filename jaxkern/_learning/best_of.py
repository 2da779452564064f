"""The best of several starts: a first descent from each, and then the most promising go on."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.method import Evaluation
from jaxkern._learning.minimise import Found, Record, Search, minimise
from jaxkern._learning.objective import Position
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
    """A schedule of descents, and what those so far have left."""

    starts: Starts  # A trial that has run has the position from which it would go on.
    steps: Int[Array, ""]  # Of a descent of the full length.
    is_untried: Bool[Array, " count"]
    promises: Float[Array, " count"]  # Infinite unless it is a trial that may go on.
    level: Scalar
    finalists: Int[Array, ""]

    def _pick(self) -> tuple[Any, Any, Any]:
        """The number of the next start, whether that is untried, and its steps."""
        xp, (_, budgets, bars, final_bars, *_) = numerics(), self.starts
        is_due = self.is_untried & (self.level > bars)
        due, best = xp.argmax(is_due), xp.argmin(self.promises)
        bar = final_bars[xp.minimum(self.finalists, len(final_bars) - 1)]
        is_wanted = (self.promises[best] < self.level) | (self.level > bar)
        goes_on = is_wanted & (self.promises[best] < xp.inf) & (self.finalists < len(final_bars))
        steps = xp.where(is_due[due], xp.minimum(budgets[due], self.steps), self.steps * goes_on)
        return xp.where(is_due[due], due, best), is_due[due], steps.astype(np.int32)

    def upcoming(self) -> tuple[Position, Int[Array, ""]]:
        number, _, steps = self._pick()
        return self.starts.positions[number], steps

    def after(self, found: Found) -> "_Race":
        xp, (number, is_first, steps), value = numerics(), self._pick(), found.at.value
        is_own, is_trial = xp.arange(len(self.promises)) == number, steps < self.steps
        position, promise = self.starts.promise(found.at)
        positions = xp.where(is_own[:, None], position[None], self.starts.positions)
        level = xp.where(is_first, value, xp.minimum(self.level, value))
        return self._replace(
            starts=self.starts._replace(positions=positions),
            is_untried=self.is_untried & ~is_own,
            promises=xp.where(is_own, xp.where(is_trial, promise, xp.inf), self.promises),
            level=xp.where(is_trial, self.level, level),
            finalists=self.finalists + (~is_first).astype(np.int32),
        )


def best_of(search: Search, starts: Starts, steps: Any, capacity: int) -> Record:
    """The record of all descents, of which none is longer than `steps`."""
    xp, count = numerics(), len(starts.positions)
    starts, never = jax.tree.map(xp.asarray, starts), xp.full(count, xp.inf, starts.positions.dtype)
    race = _Race(starts, xp.int32(steps), xp.ones(count, bool), never, never[0], xp.int32(0))
    return minimise(search, race, capacity)
