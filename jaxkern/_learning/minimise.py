"""Descents: a method's moves, until it converges, overfits or runs out of steps."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.method import Evaluation, Method, Move, Status
from jaxkern._learning.objective import Objective, Position
from jaxkern._learning.validation import Validation
from jaxkern._runtime.iteration import iterate, select, when
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.tracing import is_tracing, numerics
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._vecchia.solver import is_outdated, may_be_outdated, unprepared

MOST_STEPS = 1000
# Cholesky can fail up to a penalty of n eps / 2, which is within 4³ of the floor for 60,000 rows.
_FLOOR_FACTOR, _FLOOR_RAISES = 4, 3
_MOST_RENEWALS = 8  # Of the neighbours of `Vecchia`. Lengthscales settle in far fewer.
_SAME_VALUE = 10  # In least gains. Rounding must not choose between descents that end together.
# In step scales. A descent that comes so near an earlier minimum would end there.
_SAME_BASIN = 0.3
_PATIENCE = 20  # Validations in vain, beyond as many as it took to reach the best.


class Found(NamedTuple):
    """A position, and all else that it takes to make its model."""

    at: Evaluation
    score: Scalar  # On the validation rows, or else the objective.
    noise_factor: Scalar  # What those rows call for on the penalty.
    floor: Any
    solver: Solver
    status: Int[Array, ""]  # Of its descent.

    @classmethod
    def before(cls, objective: Objective, position: Position, status: int = Status.RUNNING) -> Self:
        xp, at = numerics(), Evaluation.before(position)
        terms = objective.floor, objective.start.solver
        return cls(at, at.value, xp.ones_like(at.value), *terms, xp.int32(status))


class Record(NamedTuple):
    """The best of all descents so far, and the values on the way there."""

    best: Found
    history: Float[Array, " capacity"]
    length: Int[Array, ""]


class Search(NamedTuple):
    """What all descents of a search share."""

    objective: Objective
    method: Method
    validation: Validation | None = None
    # It is shown each move that adds to the history. A true result stops the search.
    watch: Callable[[Record, Found], Any] | None = None


class Schedule(Protocol):
    """What says where the descents start."""

    def upcoming(self) -> tuple[Position, Int[Array, ""]]:
        """The next start, and the most steps from there, of which the first evaluates it; or 0."""

    def after(self, found: Found) -> Self:
        """The schedule once the descent from there has ended."""


class _Descent(NamedTuple):
    """All that one carries from move to move."""

    best: Found  # Its floor, solver and status are the present ones.
    state: Any
    limit: Int[Array, ""]
    steps: Int[Array, ""]
    gainful: Int[Array, ""]  # The moves up to the best,
    idle: Int[Array, ""]  # and since.
    renewals: Int[Array, ""]

    @classmethod
    def next_in(cls, schedule: Schedule, search: Search) -> Self:
        (start, limit), zero = schedule.upcoming(), numerics().int32(0)
        state = search.method.start(search.objective, start)
        return cls(Found.before(search.objective, start), state, limit, zero, zero, zero, zero)


def minimise(search: Search, schedule: Schedule, capacity: int) -> Record:
    """Descend from each start in turn. Only steps that improve on earlier descents are recorded.

    It is one loop over moves, so that under `vmap` no model waits for another's descent to end.
    """
    xp, first = numerics(), _Descent.next_in(schedule, search)

    def advance(carry: tuple[Record, _Descent, Schedule]) -> tuple[Record, _Descent, Schedule]:
        earlier, descent, schedule = carry
        record, descent = _moved(search, earlier, descent)

        def turn() -> tuple[Found, _Descent, Schedule]:
            later = schedule.after(descent.best)
            return _better(search, descent, earlier.best), _Descent.next_in(later, search), later

        has_ended = descent.best.status != Status.RUNNING
        best, *rest = when(has_ended, turn, (earlier.best, descent, schedule))
        return record._replace(best=best), *rest  # type: ignore[return-value]

    nothing = Found.before(search.objective, position := first.best.at.position, Status.BAD_START)
    record = Record(nothing, xp.zeros(capacity, position.dtype), xp.int32(0))
    is_done = lambda carry: (carry[1].limit == 0) | (carry[0].best.status == Status.STOPPED)
    return iterate(advance, (record, first, schedule), is_done)[0]


def _moved(search: Search, earlier: Record, descent: _Descent) -> tuple[Record, _Descent]:
    """The history and the descent after one move. The record's best is of the earlier descents."""
    xp, method, best = numerics(), search.method, descent.best
    objective = search.objective.under(best.floor, best.solver)
    state, move = method.advance(objective, descent.state, descent.limit - descent.steps)
    here, has_moved = _judged(search, objective, move, best), move.is_step.any()
    # Values on different batches do not compare, so then the last step is taken for the best.
    is_last_best = method.is_stochastic and search.validation is None
    is_best = has_moved & (is_last_best | (here.score < best.score))
    descent = descent._replace(
        best=select(is_best, here, best),
        state=state,
        steps=descent.steps + move.is_step.sum(dtype=np.int32),
        gainful=xp.where(is_best, descent.gainful + descent.idle + 1, descent.gainful),
        idle=xp.where(is_best, 0, descent.idle + has_moved.astype(np.int32)),
    )
    is_kept = move.values < _bar(search, earlier.best)
    if search.validation is not None:  # Any step but a later trial may then be the best.
        is_kept = (descent.limit > 1) | (earlier.length == 0)
    is_kept = is_kept & move.is_step
    record, status = _recorded(earlier, move, is_kept), _status(search, descent, move, earlier.best)
    so_far = lambda: record._replace(best=_better(search, descent, earlier.best))
    if search.watch and is_kept.any() and search.watch(so_far(), here):
        status = xp.int32(Status.STOPPED)
    return record, _renewed(search, descent._replace(best=descent.best._replace(status=status)))


def _judged(search: Search, objective: Objective, move: Move, best: Found) -> Found:
    """Where the move has led, with its score."""
    here = best._replace(at=move.reached, score=move.reached.value)
    if (validation := search.validation) is None:
        return here
    judge = lambda: validation(objective, move.reached.position)
    score, factor = when(move.is_step.any(), judge, (here.score, here.noise_factor))
    return here._replace(score=score, noise_factor=factor)


def _bar(search: Search, earlier: Found) -> Scalar:
    """What a value must be below, to improve on `earlier`."""
    xp, least = numerics(), earlier.at.value
    margin = _SAME_VALUE * search.objective.least_gain(least)
    return xp.where(xp.isfinite(least), least - margin, least)


def _better(search: Search, descent: _Descent, earlier: Found) -> Found:
    own, is_first = descent.best, (earlier.status == Status.BAD_START) & (descent.steps > 0)
    is_better = own.at.value < _bar(search, earlier)
    if search.validation is not None:
        is_better = (own.score < earlier.score) & (descent.limit > 1)
    best = select(is_better | is_first, own, earlier)
    # A trial that was cut short may turn out to have been at its minimum.
    is_sequel = (earlier.status == Status.OUT_OF_STEPS) & (own.score <= earlier.score)
    has_last_word = is_sequel | (own.status == Status.STOPPED)
    return best._replace(status=numerics().where(has_last_word, own.status, best.status))


def _recorded(record: Record, move: Move, is_kept: Bool[Array, " group"]) -> Record:
    """A history that is full goes on in its last place."""
    xp, capacity = numerics(), len(record.history)
    places = xp.minimum(record.length + xp.cumsum(is_kept, dtype=np.int32), capacity) - 1
    if is_tracing():
        kept = xp.where(is_kept, places, capacity)
        history = record.history.at[kept].set(move.values, mode="drop")
    else:
        history = record.history.copy()  # A callback may still hold the earlier one.
        history[places[is_kept]] = move.values[is_kept]
    return Record(record.best, history, places[-1] + 1)


def _status(search: Search, descent: _Descent, move: Move, earlier: Found) -> Int[Array, ""]:
    xp, at = numerics(), descent.best.at
    distance = xp.max(xp.abs(at.position - earlier.at.position) / search.method.scales, initial=0)
    is_known = (earlier.status == Status.CONVERGED) & (at.value >= _bar(search, earlier))
    is_validated = search.validation is not None
    endings = {
        Status.BAD_START: descent.steps == 0,
        Status.OUT_OF_STEPS: descent.steps >= descent.limit,
        Status.OVERFITS: is_validated & (descent.idle > _PATIENCE + descent.gainful),
        Status.CONVERGED: is_known & (distance < _SAME_BASIN) & (not is_validated),
    }
    status = xp.select(list(endings.values()), list(endings), Status.RUNNING)
    has_its_own = (move.status != Status.RUNNING) & (descent.steps > 0)
    return xp.where(has_its_own, move.status, status).astype(np.int32)


def _renewed(search: Search, descent: _Descent) -> _Descent:
    """`descent`, going on under a changed objective if the present one no longer serves.

    If failed solves block it, the floor under the penalty rises. If the kernel has outdated the
    neighbours of `Vecchia`, they are found again. Either way, earlier values no longer compete.
    """
    xp, (at, _, _, floor, solver, status) = numerics(), descent.best
    objective, is_changed = search.objective.under(floor, solver), xp.zeros((), bool)
    may_go_on = descent.steps < descent.limit
    if floor is not None:
        has_room = xp.all(floor < _FLOOR_FACTOR**_FLOOR_RAISES * search.objective.floor)
        is_changed = may_go_on & has_room & (status == Status.BLOCKED)
        floor = xp.where(is_changed, _FLOOR_FACTOR * floor, floor)
    if may_be_outdated(solver) and not search.method.is_stochastic:
        problem = objective.at(objective.free(at.position))[0]
        is_due = may_go_on & (descent.renewals < _MOST_RENEWALS) & (status <= Status.CONVERGED)
        is_due = when(is_due, lambda: xp.asarray(is_outdated(solver, problem)), is_due)
        fresh = lambda: to_device(unprepared(solver).configured(problem))
        solver = when(is_due, lambda: jax.tree.map(_like, fresh(), solver), solver)
        descent = descent._replace(renewals=descent.renewals + is_due.astype(np.int32))
        is_changed = is_changed | is_due
    restart = Found.before(objective.under(floor, solver), at.position)
    resumed = lambda: (restart, search.method.resumed(descent.state, at.position))
    best, state = when(is_changed, resumed, (descent.best, descent.state))
    return descent._replace(best=best, state=state)


def _like(new: Array, old: Array) -> Array:
    return new if new.dtype == old.dtype else new.astype(old.dtype)
