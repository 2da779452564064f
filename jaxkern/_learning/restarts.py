"""The default search: L-BFGS, started again where it ends badly."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxkern._kernel.base import Scalar
from jaxkern._learning.lbfgs import LBFGS
from jaxkern._learning.state import Evaluation, Method, Move, Status, select

# Cholesky can fail up to a penalty of n eps / 2, which is within 4³ of the floor for 60,000 rows.
_FLOOR_FACTOR, _FLOOR_RAISES = 4.0, 3
_RESTARTS = 2
_MOST_EVALUATIONS = 5000  # Those that gain nothing are no steps, so they need their own limit.


class Candidates(NamedTuple):
    """Other starts, and the values of the objective that call for them."""

    positions: Float[Array, "count size"]
    doubtful: Scalar  # If the search ends above this, each is evaluated.
    noise: Scalar  # If it ends above this, it explains nothing, and the best of them is searched.
    is_far_off: Bool[
        Array, ""
    ]  # If the start is in other units than the data, that is in any case.


class _State(NamedTuple):
    """That of L-BFGS, and what has been tried."""

    descent: Any
    least: Scalar
    ending: Int[Array, ""]  # The status of the descent that reached `least`.
    has_gained: Bool[Array, ""]  # Whether that is the present one.
    raises: Int[Array, ""]
    probe: Int[
        Array, ""
    ]  # The candidate that is being evaluated: −1 before, and their count after.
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
        positions, doubtful, noise, is_far_off = self.candidates
        numbers = jnp.arange(count := len(positions), dtype=jnp.int32)
        is_probing = (state.probe >= 0) & (state.probe < count)
        descent, move = self.descent.advance(state.descent, evaluation)
        is_step = ~is_probing & move.is_step & (move.reached.value < state.least)
        least = jnp.where(is_step, move.reached.value, state.least)
        has_ended, has_gained = (
            ~is_probing & (move.status != Status.RUNNING),
            state.has_gained | is_step,
        )
        ending = jnp.where(has_ended & has_gained, move.status, state.ending).astype(jnp.int32)
        raises = has_ended & (move.status == Status.BLOCKED) & self.has_floor
        raises &= state.raises < _FLOOR_RAISES

        is_recorded = (numbers == state.probe) & evaluation.is_finite
        values = jnp.where(is_recorded, evaluation.value, state.values)
        is_idle = is_probing | (has_ended & ~raises)
        is_in_doubt = (state.probe >= 0) | (least > doubtful) | is_far_off
        probe = jnp.where(is_idle & is_in_doubt, jnp.minimum(state.probe + 1, count), state.probe)
        probes = is_idle & (probe >= 0) & (probe < count)
        pick = jnp.argmin(values).astype(jnp.int32)
        is_wanted = (values[pick] < least) | (least > noise) | (is_far_off & (state.restarts == 0))
        restarts = is_idle & ~probes & is_wanted & (values[pick] < jnp.inf)
        restarts &= state.restarts < _RESTARTS

        raised = move.reached.position.at[0].add(jnp.log(_FLOOR_FACTOR).astype(least.dtype))
        other = jnp.where(raises, raised, positions[jnp.where(probes, probe, pick)])
        starts_anew = raises | restarts
        is_over = (is_idle & ~probes & ~restarts) | (state.evaluations >= _MOST_EVALUATIONS)
        state = _State(
            descent=select(starts_anew, self.descent.start(other), descent),
            least=least,
            ending=ending,
            has_gained=has_gained & ~restarts,
            raises=jnp.where(restarts, 0, state.raises + raises.astype(jnp.int32)),
            probe=probe,
            values=jnp.where(restarts & (numbers == pick), jnp.inf, values),
            restarts=state.restarts + restarts.astype(jnp.int32),
            evaluations=state.evaluations + 1,
        )
        status = jnp.where(ending == Status.RUNNING, Status.OUT_OF_STEPS, ending)
        trial = jnp.where(starts_anew | probes, other, move.trial)
        return state, Move(trial, jnp.where(is_over, status, Status.RUNNING), is_step, move.reached)
