"""How values appear when a kernel is printed."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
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
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)


def call(name: str, /, *arguments: Any, **keywords: Any) -> str:
    """The text of a call such as `matern(nu=2.5, lengthscale=1)`."""
    return call_text(name, arguments, keywords, show)


def call_text(
    name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], text: Callable[[Any], str]
) -> str:
    named = (f"{key}={text(value)}" for key, value in keywords.items())
    return f"{name}({', '.join([*map(text, arguments), *named])})"
