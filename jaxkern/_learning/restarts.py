"""The default search: L-BFGS, started again where it ends badly."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.lbfgs import LBFGS
from jaxkern._learning.state import Evaluation, Method, Move, Status
from jaxkern._runtime.tracing import array_module

# Cholesky can fail up to a penalty of n eps / 2, which is within 4³ of the floor for 60,000 rows.
_FLOOR_FACTOR, _FLOOR_RAISES = 4.0, 3
_RESTARTS = 2
_MOST_EVALUATIONS = 5000  # Those that gain nothing are no steps, so they need their own limit.


class Candidates(NamedTuple):
    """Other starts, and the values of the objective that call for them."""

    positions: Float[Array, "count size"]
    doubtful: Scalar  # If the search ends above this, each is evaluated.
    noise: Scalar  # If it ends above this, it explains nothing, and the best of them is searched.
    is_far_off: Bool[Array, ""]  # So is it if the start is in other units than the data.


class _State(NamedTuple):
    """That of L-BFGS, and what has been tried."""

    descent: Any
    least: Scalar
    ending: Int[Array, ""]  # The status of the descent that reached `least`.
    has_gained: Bool[Array, ""]  # Whether that is the present one.
    raises: Int[Array, ""]
    probe: Int[Array, ""]  # The candidate in hand: −1 before the first, and their count after.
    values: Float[Array, " count"]  # Infinite for a candidate that failed or has been searched.
    restarts: Int[Array, ""]
    evaluations: Int[Array, ""]


class Restarted(Method):
    """If failed solves block the descent, it goes on with a higher floor under the penalty.

    If it ends at a doubtful value, the candidates are tried. Only what improves on all before it
    counts as a step, so the result is never worse than that of the first descent.
    """

    descent: LBFGS
    candidates: Candidates
    has_floor: Bool[Array, ""]

    def start(self, position: Float[Array, " size"]) -> _State:
        zero, infinity = jnp.int32(0), jnp.full((), jnp.inf, position.dtype)
        values, no = jnp.full(len(self.candidates.positions), infinity), jnp.zeros((), bool)
        descent = self.descent.start(position)
        return _State(descent, infinity, zero, no, zero, zero - 1, values, zero, zero)

    def advance(self, state: _State, evaluation: Evaluation) -> tuple[_State, Move]:
        xp = array_module(evaluation.value)
        positions, doubtful, noise, is_far_off = self.candidates
        numbers = xp.arange(count := len(positions), dtype=xp.int32)
        is_probing = (state.probe >= 0) & (state.probe < count)
        descent, move = self.descent.advance(state.descent, evaluation)
        is_step = ~is_probing & move.is_step & (move.reached.value < state.least)
        least = xp.where(is_step, move.reached.value, state.least)
        has_ended, has_gained = (
            ~is_probing & (move.status != Status.RUNNING),
            state.has_gained | is_step,
        )
        ending = xp.where(has_ended & has_gained, move.status, state.ending).astype(xp.int32)
        raises = has_ended & (move.status == Status.BLOCKED) & self.has_floor
        raises &= state.raises < _FLOOR_RAISES

        is_recorded = (numbers == state.probe) & evaluation.is_finite
        values = xp.where(is_recorded, evaluation.value, state.values)
        is_idle = is_probing | (has_ended & ~raises)
        is_in_doubt = (state.probe >= 0) | (least > doubtful) | is_far_off
        probe = xp.where(is_idle & is_in_doubt, xp.minimum(state.probe + 1, count), state.probe)
        probes = is_idle & (probe >= 0) & (probe < count)
        pick = xp.argmin(values).astype(xp.int32)
        is_wanted = (values[pick] < least) | (least > noise) | (is_far_off & (state.restarts == 0))
        restarts = is_idle & ~probes & is_wanted & (values[pick] < xp.inf)
        restarts &= state.restarts < _RESTARTS

        here = move.reached.position
        raised = xp.where(xp.arange(len(here)) == 0, here + math.log(_FLOOR_FACTOR), here)
        other = xp.where(raises, raised, positions[xp.where(probes, probe, pick)])
        starts_anew = raises | restarts
        is_over = (is_idle & ~probes & ~restarts) | (state.evaluations >= _MOST_EVALUATIONS)
        state = _State(
            descent=self.descent.restarted(descent, other, starts_anew),
            least=least,
            ending=ending,
            has_gained=has_gained & ~restarts,
            raises=xp.where(restarts, 0, state.raises + raises.astype(xp.int32)),
            probe=probe,
            values=xp.where(restarts & (numbers == pick), xp.inf, values),
            restarts=state.restarts + restarts.astype(xp.int32),
            evaluations=state.evaluations + 1,
        )
        status = xp.where(ending == Status.RUNNING, Status.OUT_OF_STEPS, ending)
        trial = xp.where(starts_anew | probes, other, move.trial)
        return state, Move(trial, xp.where(is_over, status, Status.RUNNING), is_step, move.reached)
