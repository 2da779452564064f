"""The derivative of a minimum, by the implicit function theorem."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Scalar
from jaxkern._learning.method import Evaluation
from jaxkern._learning.objective import Objective, Position
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled

_MOST_PARAMETERS = 2000  # The Hessian takes a pass over the objective for each.
# A search towards a bound, or an infinite lengthscale, ends at a curvature of a few least gains.
_FLAT = 100


@compiled
def as_minimum(
    objective: Objective, found: Evaluation, scales: Position, has_converged: Bool[Array, ""]
) -> Position:
    """The position that a search has found, with its derivative in the arrays of `objective`."""
    # In step scales, what counts as flat does not depend on the units.
    moved = lambda step: found.position + scales * step
    zero, flat = jnp.zeros_like(scales), _FLAT * objective.least_gain(found.value)
    gradient = eqx.filter_closure_convert(
        lambda at: jax.grad(lambda step: objective(moved(step)))(at), zero
    )
    return moved(_root(gradient, zero, flat, has_converged))


@eqx.filter_custom_jvp
def _root(gradient: Any, position: Position, flat: Scalar, has_converged: Any) -> Position:
    return position


@_root.def_jvp
def _root_jvp(primals: Any, tangents: Any) -> tuple[Position, Position]:
    """The gradient stays 0 if the position moves by −H⁻¹ times its change, where H is not flat."""
    (gradient, _, flat, has_converged), position = primals, _root(*primals)
    if len(position) > _MOST_PARAMETERS:
        raise InputError(
            f"The derivative of learn needs the Hessian of all {len(position):,} parameters, and "
            f"takes at most {_MOST_PARAMETERS:,}. Fix some, or differentiate ridge instead."
        )
    slope, change = eqx.filter_jvp(lambda own: own(position), (gradient,), (tangents[0],))
    if change is None or not len(position):
        return position, jnp.zeros_like(position)
    hessian = _hessian(gradient, position)
    curvatures, axes = jnp.linalg.eigh(jax.lax.stop_gradient(hessian))
    # Newton's method would still gain half of this.
    decrement = jnp.sum(dot(axes.T, slope) ** 2 / jnp.maximum(curvatures, flat))
    validity = jnp.where(has_converged | (decrement < 10 * flat), 1, jnp.nan).astype(slope.dtype)
    axes = axes * (is_curved := curvatures > flat)[None, :]
    reduced = dot(axes.T, dot(hessian, axes)) + jnp.diag(~is_curved).astype(axes.dtype)
    return position, -validity * dot(axes, jnp.linalg.solve(reduced, dot(axes.T, change)))


def _hessian(gradient: Any, position: Position) -> Float[Array, "size size"]:
    """A column at a time, so that it needs no more memory than one."""
    column = lambda direction: jax.jvp(gradient, (position,), (direction,))[1]
    hessian = jax.lax.map(column, jnp.eye(len(position), dtype=position.dtype))
    return (hessian + hessian.T) / 2
