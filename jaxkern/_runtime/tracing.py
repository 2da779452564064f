"""Telling values from tracers, and holding values constant under a derivative."""

from typing import Any

import equinox as eqx
import jax
import jax.extend.core
import numpy as np
from jaxtyping import PyTree

from jaxkern._errors import InputError


def is_concrete(tree: PyTree) -> bool:
    """Whether Python can read every value in `tree` now."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def array_module(tree: PyTree) -> Any:
    """NumPy if `tree` is concrete, since it compiles nothing, and otherwise `jax.numpy`."""
    return np if is_concrete(tree) else jax.numpy


def numerics() -> Any:
    """NumPy, unless this runs under a trace, where constants and tracers mix."""
    return jax.numpy if is_tracing() else np


def stop_gradient(tree: PyTree) -> PyTree:
    """`jax.lax.stop_gradient` for a tree in which not every leaf is an array."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if eqx.is_array(a) else a, tree)


def is_tracing() -> bool:
    """Whether this runs under `jit`, `grad` or `vmap`, where even concrete input gives tracers."""
    return jax.extend.core.find_top_trace(()) is not _EVALUATION


def require_untraced(given: PyTree, name: str, advice: str) -> None:
    """For a function that reads its results in Python. Under `jit` even a constant's are traced."""
    if not is_concrete(given) or (is_tracing() and not is_concrete(jax.lax.neg(1))):
        raise InputError(f"{name} cannot be traced. {advice}")


with jax.core.eval_context():
    _EVALUATION = jax.extend.core.find_top_trace(())
