"""The derivative of a plain formula, for a value that comes from a faster one."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree


def derivative_of(fn: Callable[..., PyTree], *arguments: Any) -> PyTree:
    """Zeros that have the derivatives of `fn(*arguments)`. Unless one is taken, `fn` never runs.

    `fn` must not close over traced values.
    """
    return _zeros(arguments, fn=fn)


@eqx.filter_custom_jvp
def _zeros(arguments: Any, *, fn: Callable[..., PyTree]) -> PyTree:
    shapes = eqx.filter_eval_shape(fn, *arguments)
    return jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)


@_zeros.def_jvp
def _zeros_jvp(primals: Any, tangents: Any, *, fn: Callable[..., PyTree]) -> Any:
    zeros, change = _zeros(*primals, fn=fn), eqx.filter_jvp(lambda a: fn(*a), primals, tangents)[1]
    return zeros, jax.tree.map(lambda zero, own: zero if own is None else own, zeros, change)
