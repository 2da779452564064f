"""The one way in which the library compiles a function."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import equinox as eqx
import jax

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiled(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile `fn`, with arrays traced and all else static.

    Products in a user's own functions run at full precision too.
    """

    @functools.wraps(fn)
    def precise(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return eqx.filter_jit(precise)
