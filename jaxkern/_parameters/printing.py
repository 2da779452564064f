"""How values appear when a kernel is printed."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxkern._parameters.stored import Natural
from jaxkern._runtime.tracing import is_concrete

_MOST_NUMBERS_SHOWN = 32


def show(value: Any) -> str:
    """A short form of a parameter, a function or a setting."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    if eqx.is_array(value):
        if not is_concrete(value) or value.size > _MOST_NUMBERS_SHOWN:
            return f"{value.dtype}{list(value.shape)}"
        return show(np.asarray(value).tolist())
    if callable(value) and not isinstance(value, Natural):
        return _function(value)
    return repr(value)


def _function(fn: Any) -> str:
    """Its name, and any floating arrays that it holds: their values if they are few."""
    named = fn.func if isinstance(fn, jax.tree_util.Partial) else fn
    name = getattr(named, "__name__", type(named).__name__)
    arrays = [pair for pair in jax.tree.leaves_with_path(fn) if eqx.is_inexact_array(pair[1])]
    if (size := sum(array.size for _, array in arrays)) > _MOST_NUMBERS_SHOWN:
        return f"{name}({size:,} numbers)"
    path_text = lambda path: jax.tree_util.keystr(path, simple=True, separator=".")
    label = lambda path: path_text(path).lstrip("0123456789.")
    texts = [f"{label(path)}={show(array)}".removeprefix("=") for path, array in arrays]
    return f"{name}({', '.join(texts)})" if texts else name


def call(name: str, /, *arguments: Any, **keywords: Any) -> str:
    """The text of a call such as `matern(nu=2.5, lengthscale=1)`."""
    return call_text(name, arguments, keywords, show)


def call_text(
    name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], text: Callable[[Any], str]
) -> str:
    named = (f"{key}={text(value)}" for key, value in keywords.items())
    return f"{name}({', '.join([*map(text, arguments), *named])})"
