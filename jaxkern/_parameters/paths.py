"""Reading and changing the parameters of a kernel by name."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey, GetAttrKey
from jaxtyping import Array, PyTree

from jaxkern._errors import InputError
from jaxkern._parameters.parameter import Parameter, constrained, fixed, is_parameter, nonnegative
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import detached, replace
from jaxkern._points.conversion import as_numbers
from jaxkern._points.precision import is_floating
from jaxkern._runtime.tracing import is_concrete

_Tree = TypeVar("_Tree")


def parameters(k: PyTree, *, raw: bool = False) -> dict[str, Array]:
    """The parameters of a kernel, fixed ones included, by attribute path.

    With `raw=True` they are the leaves as stored, which is how to read a gradient.

    >>> list(jk.parameters(2.0 * jk.gaussian(3.0) + jk.linear()))
    ['terms[0].scale', 'terms[0].kernel.lengthscale']
    """
    return {
        name: (node.raw if raw else node.value) if is_parameter(node) else node
        for name, node in _named_nodes(k)[0]
        if name
    }


def with_parameters(k: _Tree, values: Mapping[str, Any]) -> _Tree:
    """A copy of `k` with new values at the given paths. Constraints stay in force.

    Give the values themselves, as `jk.parameters` shows them, and not their logarithms.

    >>> jk.with_parameters(2.0 * jk.gaussian(), {"kernel.lengthscale": [1, 3]})
    2 * gaussian(lengthscale=[1, 3])
    """
    named, layout = _named_nodes(k)
    known = [name for name, _ in named if name]
    if unknown := [name for name in values if name not in known]:
        raise InputError(f"The kernel has no parameter {unknown[0]!r}. It has {known}.")
    return layout.unflatten(
        _changed(node, values[name], name) if name and name in values else node
        for name, node in named
    )


def constraints(parts: Mapping[str, PyTree]) -> str:
    """The lines of a printed model that say what is fixed, and what has a prior, by prefix."""
    named = [
        ((prefix + name).rstrip("."), node)
        for prefix, part in parts.items()
        for name, node in _named_nodes(part)[0]
        if name is not None and is_parameter(node)
    ]
    lines = {
        "fixed": [name for name, node in named if node.frozen],
        "priors": [
            f"{name} ~ {show(node.prior.distribution)}" for name, node in named if node.prior
        ],
    }
    return "".join(f"  {title}: {', '.join(items)}\n" for title, items in lines.items() if items)


def _changed(node: Parameter | Array, value: Any, name: str) -> Parameter | Array:
    if not isinstance(node, Parameter):
        new = jnp.asarray(detached(as_numbers(value, name)), node.dtype)
        if new.shape != node.shape:
            raise InputError(f"{name} has shape {node.shape}, but the new value {new.shape}.")
        return new
    if is_concrete(node) and node.frozen and node.low == 0 and not np.any(np.asarray(node.raw)):
        return fixed(nonnegative(value, name))  # It was a literal 0, so 0 is allowed here.
    changed = constrained(value, name, node.low, node.high, frozen=node.frozen)
    return changed if changed.prior or changed.frozen else replace(changed, prior=node.prior)


def _named_nodes(k: PyTree) -> tuple[list[tuple[str | None, Any]], Any]:
    nodes, layout = jax.tree.flatten_with_path(k, is_leaf=is_parameter)
    is_named = lambda node: is_parameter(node) or is_floating(node)
    return [(_name(path) if is_named(node) else None, node) for path, node in nodes], layout


def _name(path: tuple[Any, ...]) -> str | None:
    """The attribute path. A field `_inner` is transparent, and other private fields are hidden."""
    name, inside_inner = "", False
    for key in path:
        is_inner = key == GetAttrKey("_inner")
        if isinstance(key, GetAttrKey) and key.name.startswith("_") and not is_inner:
            return None
        if not is_inner:
            name += f".{key.key}" if inside_inner and isinstance(key, DictKey) else str(key)
        inside_inner = is_inner
    return name.removeprefix(".")
