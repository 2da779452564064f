"""The start and the step scales of a learned mean, whose numbers may have any units."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxkern._data.problem import Problem
from jaxkern._learning.objective import Setting
from jaxkern._parameters.parameter import is_parameter
from jaxkern._runtime.compilation import compiled

_MOST_NUMBERS = 30  # A mean with more is a network, whose weights have no units.
_LARGEST_MISMATCH = 1e3  # In squared residuals. A search closes a smaller one.


def fitting_mean(start: Setting, rows: Problem, *, may_move: bool) -> tuple[Any, Any]:
    """The mean to start from, and the same with the step scale in place of each free number.

    If it `may_move`, a mean that is far off takes one step of the Gauss–Newton method.
    """
    mask = start.movable().mean
    if not 0 < sum(a.size for a in jax.tree.leaves(eqx.filter(start.mean, mask))) <= _MOST_NUMBERS:
        return start.mean, None
    return _fitting_mean(*eqx.partition(start.mean, mask), rows, may_move)


@compiled
def _fitting_mean(free: Any, rest: Any, rows: Problem, may_move: bool) -> tuple[Any, Any]:
    numbers, unravel = ravel_pytree(free)
    mean = lambda numbers: eqx.combine(unravel(numbers), rest)
    residuals = lambda numbers: rows.changed(mean=mean(numbers)).system().right_side().ravel()
    r, jacobian = residuals(numbers), jax.jacfwd(residuals)(numbers).astype(rows.dtype)
    size, norms = jnp.sum(r**2), jnp.linalg.norm(jacobian, axis=0)
    if may_move:
        units = jnp.where(norms > 0, norms, 1)
        step = jnp.linalg.lstsq(jacobian / units[None, :], r)[0] / units
        left = jnp.sum(residuals(nearer := numbers - step.astype(numbers.dtype)) ** 2)
        is_far_off = _LARGEST_MISMATCH * left < size
        numbers, size = jnp.where(is_far_off, nearer, numbers), jnp.where(is_far_off, left, size)
    # A step of one scale changes the mean by as much as it misses the targets.
    scales = unravel((jnp.sqrt(size) / norms).astype(numbers.dtype))
    is_bounded = lambda node: is_parameter(node) and (node.low, node.high) != (-jnp.inf, jnp.inf)
    at_most_one = lambda node: jax.tree.map(lambda a: jnp.minimum(a, 1), node)
    capped = lambda node: at_most_one(node) if is_bounded(node) else node
    return mean(numbers), eqx.combine(jax.tree.map(capped, scales, is_leaf=is_parameter), rest)
