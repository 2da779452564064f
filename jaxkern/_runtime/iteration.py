"""One way to repeat a pure step, in Python or inside a trace."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax

from jaxkern._runtime.tracing import is_concrete

_State = TypeVar("_State")


def iterate(
    step: Callable[[_State], _State],
    state: _State,
    is_done: Callable[[_State], Any],
    watch: Callable[[_State], None] = lambda state: None,
) -> _State:
    """Apply `step` until `is_done`.

    While the state is concrete Python drives the loop, so that `watch` sees each state and Ctrl-C
    stops it. A traced state takes the same steps in `lax.while_loop`.
    """
    while is_concrete(state) and is_concrete(done := is_done(state)):
        watch(state)
        if done:
            return state
        state = step(state)
    arrays, rest = eqx.partition(state, eqx.is_array)
    goes_on = lambda arrays: ~is_done(eqx.combine(arrays, rest))
    body = lambda arrays: eqx.filter(step(eqx.combine(arrays, rest)), eqx.is_array)
    return eqx.combine(jax.lax.while_loop(goes_on, body, arrays), rest)


def select(condition: Any, first: _State, second: _State) -> _State:
    """`where` on two trees."""
    if is_concrete(condition):
        return first if condition else second
    pick = lambda a, b: a if a is b else jax.numpy.where(condition, a, b)
    return jax.tree.map(pick, first, second)


def when(condition: Any, compute: Callable[[], _State], otherwise: _State) -> _State:
    """The result of `compute`, which runs only if `condition` holds, or else `otherwise`."""
    if is_concrete(condition):
        return compute() if condition else otherwise
    arrays, rest = eqx.partition(otherwise, eqx.is_array)
    found = jax.lax.cond(condition, lambda: eqx.filter(compute(), eqx.is_array), lambda: arrays)
    return eqx.combine(found, rest)
