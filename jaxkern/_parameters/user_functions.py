"""Calling a function that the user wrote on points that may hold integers."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError, warn
from jaxkern._parameters.stored import Split
from jaxkern._points.precision import cast, is_integral, to_floating
from jaxkern._points.sets import Point, is_point_set, parts


def hold_function(fn: Any, name: str) -> Any:
    """The stored form of a function, whose arrays, if it is a module, become parameters."""
    if not callable(fn):
        raise InputError(f"{name} must be a function or a callable module, not {fn!r}.")
    if _is_flax_linen(fn) and not any(map(eqx.is_array, jax.tree.leaves(fn))):
        warn(
            f"{name} is a Flax linen module whose variables are hidden in it, so they will not be "
            "learned. To learn them, pass jax.tree_util.Partial(module.apply, variables). To keep "
            "them fixed, pass lambda x: module.apply(variables, x).",
            UserWarning,
        )
    return Split(fn)


def _is_flax_linen(fn: Any) -> bool:
    """Whether it is such a module or a method of one, perhaps under `functools.partial`."""
    fn = fn.func if isinstance(fn, functools.partial) else fn
    owner = fn.__self__ if inspect.ismethod(fn) else fn
    return any(cls.__module__.startswith("flax.linen") for cls in type(owner).__mro__)


def call_on_points(fn: Callable[..., Any], dtype: np.dtype, *points: Point) -> Any:
    """`fn(*points)`, with floating arrays going in and coming out in `dtype`.

    Integers arrive as floats, whose arithmetic cannot wrap around, unless `fn` needs them as
    integers, to index a table say.
    """
    try:
        return cast(fn(*to_floating(points, dtype)), dtype)
    except (TypeError, IndexError, ValueError):
        if not any(map(is_integral, parts(points))):
            raise

    def widen(part: Any) -> Any:
        return jnp.asarray(part, int) if is_integral(part) else part

    return cast(fn(*jax.tree.map(widen, cast(points, dtype), is_leaf=is_point_set)), dtype)


def one_number(value: Any, dtype: np.dtype, source: str) -> jax.Array:
    """The result of a user's function as a real scalar."""
    value = jnp.asarray(value)
    if value.size != 1 or jnp.iscomplexobj(value):
        raise InputError(
            f"{source} must return one real number, but returned {value.dtype} of shape "
            f"{value.shape}. Sum over the columns of a point."
        )
    return value.reshape(()).astype(dtype)
