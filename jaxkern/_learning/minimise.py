"""One descent: a method's moves, until it converges, overfits or runs out of steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
_SAME_MINIMUM = 10  # In least gains. Rounding must not choose between descents that end together.
_PATIENCE = 20  # Validations in vain, beyond as many as it took to reach the best.


class Found(NamedTuple):
    """A position, and all else that it takes to make its model."""

    at: Evaluation
    score: Scalar  # On the validation rows, or else the objective.
    noise_factor: Scalar  # What those rows call for on the penalty.
    floor: Any
    solver: Solver
    status: Int[Array, ""]  # Of its descent.


class Record(NamedTuple):
    """The best of all descents so far, and the values on the way there."""

    best: Found
    history: Float[Array, " capacity"]
    length: Int[Array, ""]

    @classmethod
    def empty(cls, objective: Objective, position: Position, capacity: int) -> "Record":
        xp, nothing = numerics(), _nothing_found(objective, position)
        best = nothing._replace(status=xp.int32(Status.BAD_START))
        return cls(best, xp.zeros(max(capacity, 1), position.dtype), xp.int32(0))


class Search(NamedTuple):
    """What all descents of a search share."""

    objective: Objective
    method: Method
    validation: Validation | None = None
    # It is shown each move that adds to the history. A true result stops the search.
    watch: Callable[[Record, Found], Any] | None = None


class _Descent(NamedTuple):
    """All that one carries from move to move."""

    best: Found  # Its floor, solver and status are the present ones.
    state: Any
    history: Float[Array, " capacity"]
    length: Int[Array, ""]
    steps: Int[Array, ""]
    gainful: Int[Array, ""]  # The moves up to the best,
    idle: Int[Array, ""]  # and since.
    renewals: Int[Array, ""]


def minimise(search: Search, start: Position, steps: Any, earlier: Record) -> tuple[Found, Record]:
    """The best of at most `steps` steps, of which the first evaluates `start`, and the new record.

    Only a step that improves on the `earlier` descents goes into the history.
    """
    xp, method, zero = numerics(), search.method, numerics().int32(0)
    least = earlier.best.at.value
    bar = xp.where(
        xp.isfinite(least), least - _SAME_MINIMUM * search.objective.least_gain(least), least
    )

    def record(descent: _Descent) -> Record:
        own, other = descent.best, earlier.best
        is_better = own.at.value < bar if search.validation is None else own.score < other.score
        best = select(is_better | ((earlier.length == 0) & (descent.steps > 0)), own, other)
        has_last_word = (own.status == Status.STOPPED) | (other.status == Status.OUT_OF_STEPS) & (
            own.score <= other.score
        )
        status = xp.where(has_last_word, own.status, best.status)
        return Record(best._replace(status=status), descent.history, descent.length)

    def advance(descent: _Descent) -> _Descent:
        objective = search.objective.under(descent.best.floor, descent.best.solver)
        state, move = method.advance(objective, descent.state, steps - descent.steps)
        here = _judged(search, objective, move, descent.best)
        is_kept = move.is_step & (move.values < bar)
        later = _after(descent._replace(state=state), move, here, is_kept, search)
        status = _status(later, move, steps, search)
        if search.watch and is_kept.any() and search.watch(record(later), here):
            status = xp.int32(Status.STOPPED)
        later = later._replace(best=later.best._replace(status=status))
        return _renewed(search, later, later.steps < steps)

    first, state = _nothing_found(search.objective, start), method.start(search.objective, start)
    descent = _Descent(first, state, earlier.history, earlier.length, zero, zero, zero, zero)
    descent = iterate(advance, descent, lambda descent: descent.best.status != Status.RUNNING)
    return descent.best, record(descent)


def _nothing_found(objective: Objective, position: Position) -> Found:
    xp, at = numerics(), Evaluation.before(position)
    terms = objective.floor, objective.start.solver
    return Found(at, at.value, xp.ones_like(at.value), *terms, xp.int32(Status.RUNNING))


def _judged(search: Search, objective: Objective, move: Move, best: Found) -> Found:
    """Where the move has led, with its score."""
    here = best._replace(at=move.reached, score=move.reached.value)
    if (validation := search.validation) is None:
        return here
    judge = lambda: validation(objective, move.reached.position)
    score, factor = when(move.is_step.any(), judge, (here.score, here.noise_factor))
    return here._replace(score=score, noise_factor=factor)


def _after(descent: _Descent, move: Move, here: Found, is_kept: Any, search: Search) -> _Descent:
    xp, capacity, has_moved = numerics(), len(descent.history), move.is_step.any()
    # Values on different batches do not compare, so then the last step is taken for the best.
    is_last_best = search.method.is_stochastic and search.validation is None
    is_best = has_moved & (is_last_best | (here.score < descent.best.score))
    # A history that is full goes on in its last place.
    places = xp.minimum(descent.length + xp.cumsum(is_kept, dtype=np.int32), capacity) - 1
    return descent._replace(
        best=select(is_best, here, descent.best),
        history=_written(descent.history, places, move.values, is_kept),
        length=places[-1] + 1,
        steps=descent.steps + move.is_step.sum(dtype=np.int32),
        gainful=xp.where(is_best, descent.gainful + descent.idle + 1, descent.gainful),
        idle=xp.where(is_best, 0, descent.idle + has_moved.astype(np.int32)),
    )


def _written(history: Any, places: Array, values: Array, is_kept: Array) -> Array:
    if is_tracing():
        return history.at[numerics().where(is_kept, places, len(history))].set(values, mode="drop")
    history = history.copy()  # An earlier record may still be in use.
    history[places[is_kept]] = values[is_kept]
    return history


def _status(descent: _Descent, move: Move, steps: Any, search: Search) -> Int[Array, ""]:
    xp = numerics()
    overfits = (search.validation is not None) & (descent.idle > _PATIENCE + descent.gainful)
    endings = {
        Status.BAD_START: descent.steps == 0,
        Status.OVERFITS: overfits & (move.status == Status.RUNNING),
        Status.OUT_OF_STEPS: (descent.steps >= steps) & (move.status == Status.RUNNING),
    }
    return xp.select(list(endings.values()), list(endings), move.status).astype(np.int32)


def _renewed(search: Search, descent: _Descent, may_go_on: Bool[Array, ""]) -> _Descent:
    """`descent`, going on under a changed objective if the present one no longer serves.

    If failed solves block it, the floor under the penalty rises. If the kernel has outdated the
    neighbours of `Vecchia`, they are found again. Either way, earlier values no longer compete.
    """
    xp, (at, _, _, floor, solver, status) = numerics(), descent.best
    objective, is_changed = search.objective.under(floor, solver), xp.zeros((), bool)
    if floor is not None:
        has_room = xp.all(floor < _FLOOR_FACTOR**_FLOOR_RAISES * search.objective.floor)
        is_changed = may_go_on & has_room & (status == Status.BLOCKED)
        floor = xp.where(is_changed, _FLOOR_FACTOR * floor, floor)
    if may_be_outdated(solver) and not search.method.is_stochastic:
        problem = objective.at(objective.free(at.position))[0]
        is_due = may_go_on & (descent.renewals < _MOST_RENEWALS) & (status <= Status.CONVERGED)
        is_due = when(is_due, lambda: xp.asarray(is_outdated(solver, problem)), is_due)
        renew = lambda: jax.tree.map(
            _like, to_device(unprepared(solver).configured(problem)), solver
        )
        solver, is_changed = when(is_due, renew, solver), is_changed | is_due
        descent = descent._replace(renewals=descent.renewals + is_due.astype(np.int32))
    fresh = _nothing_found(objective.under(floor, solver), at.position)
    resumed = lambda: (fresh, search.method.resumed(descent.state, at.position))
    best, state = when(is_changed, resumed, (descent.best, descent.state))
    return descent._replace(best=best, state=state)


def _like(new: Array, old: Array) -> Array:
    return new if new.dtype == old.dtype else new.astype(old.dtype)
