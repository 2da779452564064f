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
from jaxkern._parameters.parameter import constrained, fixed, has_only_python_floats
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Natural, Split, is_unit, natural
from jaxkern._points.precision import cast, is_floating, is_integral, to_floating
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
    if inspect.ismethod(fn) and "Module" in _flax_classes(fn.__self__):
        fn = jax.tree_util.Partial(fn.__func__, fn.__self__)  # The method would hide its module.
    if any(map(_is_training, jax.tree.leaves(fn, is_leaf=_is_training))):
        raise InputError(
            f"{name} must be a fixed function of one point, but has a BatchNorm or a Dropout in "
            "training mode. Call the network's .eval(). To train with them, see the recipe "
            "'Batch statistics and dropout'."
        )
    return Split(jax.tree_util.tree_map_with_path(_fixed_if_state, fn, is_leaf=_is_whole))


class Parametrised(Natural):
    """A user's function, with its `held_parameters` as attributes."""

    function: Any
    _inner: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_inner", {}):
            return natural(vars(self)["_inner"][name])
        raise AttributeError(f"The function has no parameter {name!r}.")


def keywords_of(held: Parametrised) -> dict[str, Any]:
    """The values with which its function is called."""
    return held._inner


def held_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    for name in parameters:
        if name == "function" or name.startswith("_"):
            raise InputError(f"The parameter name {name!r} is reserved. Choose another.")
    return {
        name: hold_function(value, name) if callable(value) else constrained(value, name)
        for name, value in parameters.items()
    }


def _is_training(node: Any) -> bool:
    """Flax and Equinox each say so in their own way. Equinox's dropout asks for a key itself."""
    fields = getattr(node, "__dict__", {}) if _flax_classes(node) else {}
    drops = fields.get("deterministic") is False and bool(fields.get("rate"))
    is_flax = drops or fields.get("use_running_average") is False
    return is_flax or (isinstance(node, eqx.nn.BatchNorm) and not node.inference)


def _is_whole(node: Any) -> bool:
    return is_unit(node) or "Variable" in _flax_classes(node)


def _flax_classes(node: Any) -> set[str]:
    return {cls.__name__ for cls in type(node).__mro__ if cls.__module__.startswith("flax.nnx")}


def is_flax_state(node: Any) -> bool:
    """Whether it is a variable of NNX that training does not move, such as a batch statistic."""
    return "Variable" in (classes := _flax_classes(node)) and "Param" not in classes


def _fixed_if_state(path: tuple[Any, ...], node: Any) -> Any:
    """Of Flax's variables, only the parameters are learned."""
    is_state = is_flax_state(node) or jax.tree_util.DictKey("batch_stats") in path
    freeze = lambda leaf: fixed(leaf) if is_floating(leaf) else leaf
    return jax.tree.map(freeze, node, is_leaf=is_unit) if is_state else node


def warn_of_python_floats(tree: Any) -> None:
    """For the functions in `tree` whose numbers `learn` would all leave, although none is fixed."""
    is_held = lambda node: isinstance(node, Split)
    for held in filter(is_held, jax.tree.leaves(tree, is_leaf=is_held)):
        if callable(fn := held.whole) and has_only_python_floats(fn):
            warn(
                f"The numbers in {show(fn)} are Python floats, which learn leaves as they are. To "
                "learn one, make it a jnp.array or a jk.positive. To keep them, pass jk.fixed(it).",
                UserWarning,
            )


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
            f"{value.shape}. Sum over the columns of a point, or pick one output."
        )
    return value.reshape(()).astype(dtype)
