"""The length of a Newton step. A trial costs only O(n), so the search is nearly exact."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._kernel.base import Scalar

_FLATNESS = 0.1  # The slope that ends a search, over the first.
_LONGEST, _MOST_TRIALS = 64.0, 100


class _Bracket(NamedTuple):
    short: Scalar
    long: Scalar
    trial: Scalar
    trials: Array
    is_done: Array


def step_length(along: Callable[[Scalar], Scalar], slope: Scalar, rounding: Scalar) -> Scalar:
    """Where `along`, whose slope at 0 is negative, is nearly flat and no higher than at 0.

    It goes by slopes, since near the minimum the values differ by less than their `rounding`.
    """
    zero = jnp.zeros_like(slope)
    ceiling = along(zero) + rounding

    def narrow(bracket: _Bracket) -> _Bracket:
        value, here = jax.jvp(along, (bracket.trial,), (zero + 1,))
        is_lower = value <= ceiling
        is_short = is_lower & (here < 0)
        short = jnp.where(is_short, bracket.trial, bracket.short)
        long = jnp.where(is_short, bracket.long, bracket.trial)
        between = jnp.where(short > 0, (short + long) / 2, long / 4)
        is_found = (is_lower & (jnp.abs(here) <= -_FLATNESS * slope)) | (short >= _LONGEST)
        is_spent = (bracket.trials >= _MOST_TRIALS) | (long - short < 1e-3 * short)
        trial = jnp.where(is_spent, short, jnp.where(long < jnp.inf, between, 2 * short))
        trial = jnp.where(is_found, bracket.trial, trial)
        return _Bracket(short, long, trial, bracket.trials + 1, is_found | is_spent)

    start = _Bracket(zero, zero + jnp.inf, zero + 1, jnp.int32(0), ~(slope < 0))
    return jax.lax.while_loop(lambda bracket: ~bracket.is_done, narrow, start).trial
