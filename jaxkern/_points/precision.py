"""The working dtype, casts to it, and warnings when a cast loses what matters."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._points.sets import Points, is_point_set, parts
from jaxkern._runtime.blocks import host_blocks
from jaxkern._runtime.tracing import is_concrete

ENABLE_X64 = 'use float64 data with jax.config.update("jax_enable_x64", True)'
# Of a column's range. Float32 moves it this far once its offset is some thousand times that range.
_LARGEST_MOVE = 1e-4
_LARGEST_MERGED_FRACTION = 0.01  # Of a column's distinct values. A few merge in any large sample.
_MOST_NUMBERS_FETCHED = 2**20  # Checking these on a device would compile for each shape.
_ROWS_SORTED = 2**20  # Counting distinct values needs a sorted copy; this bounds it.


def or_use_float64(dtype: np.dtype) -> str:
    """The last item in a list of cures, if more precision is to be had."""
    return f", or {ENABLE_X64}" if dtype == np.float32 else ""


def is_floating(leaf: Any) -> bool:
    return eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


def is_integral(leaf: Any) -> bool:
    return eqx.is_array(leaf) and any(jnp.issubdtype(leaf.dtype, t) for t in (jnp.integer, bool))


def all_finite(tree: PyTree) -> bool:
    """Whether no array in the concrete `tree` holds a NaN or an infinity."""
    return all(map(_is_finite, jax.tree.leaves(tree)))


def _is_finite(array: Any) -> bool:
    is_readable = lambda: array.size <= _MOST_NUMBERS_FETCHED and len(array.devices()) == 1
    if isinstance(array, jax.Array) and not (_is_on_cpu(array) or is_readable()):
        with jax.ensure_compile_time_eval():
            return bool(_is_finite_on_device(array))
    host = np.atleast_1d(np.asarray(array))  # NumPy shares a CPU's memory, and compiles nothing.
    return all(np.isfinite(host[rows]).all() for rows in host_blocks(host))


def _is_on_cpu(array: jax.Array) -> bool:
    return [device.platform for device in array.devices()] == ["cpu"]


@jax.jit
def _is_finite_on_device(array: jax.Array) -> jax.Array:
    return jnp.isfinite(array).all()


def working_dtype(*candidates: PyTree) -> np.dtype:
    """The widest floating dtype in the first candidate that has one; else JAX's default."""
    for tree in candidates:
        sizes = [
            leaf.dtype.itemsize
            for leaf in jax.tree.leaves(tree)
            if is_floating(leaf) and not getattr(leaf, "weak_type", False)
        ]
        if sizes:
            return np.dtype(jax.dtypes.canonicalize_dtype(float if max(sizes) > 4 else "float32"))
    return np.dtype(jnp.result_type(float))


def keeping(dtype: np.dtype) -> contextlib.AbstractContextManager[Any]:
    """Within this, arrays of `dtype` stay so. An estimator's model is float64 while x64 is off."""
    return jax.enable_x64(dtype == np.float64 or jax.enable_x64.value)


def cast(tree: PyTree, dtype: np.dtype) -> PyTree:
    """`tree` with its floating arrays in `dtype`, as JAX arrays that no caller can change."""
    return jax.tree.map(lambda leaf: _owned(leaf, dtype) if is_floating(leaf) else leaf, tree)


def owned(tree: PyTree) -> PyTree:
    """`tree` with its NumPy arrays as JAX arrays that no caller can change."""
    return jax.tree.map(lambda leaf: _owned(leaf, None) if eqx.is_array(leaf) else leaf, tree)


def _owned(array: Any, dtype: np.dtype | None) -> jax.Array:
    # JAX shares a NumPy buffer that happens to be aligned, and may read it after it has returned.
    return jnp.asarray(np.array(array, dtype) if isinstance(array, np.ndarray) else array, dtype)


def to_floating(X: Points, dtype: np.dtype) -> Points:
    """`X` with integer and boolean coordinates in `dtype` as well."""
    return jax.tree.map(
        lambda part: part if is_point_set(part) else jnp.asarray(part, dtype),
        X,
        is_leaf=is_point_set,
    )


def warn_of_lost_digits(X: Points, dtype: np.dtype, name: str, training: Points = None) -> None:
    """Warn if casting `X` to `dtype` moves or merges the values of a column too much.

    New points are judged by the range of the `training` points.
    """
    references = parts(training) if len(parts(training)) == len(parts(X)) else parts(X)
    for part, reference in zip(parts(X), references, strict=True):
        if is_point_set(part) or _fits(part.dtype, dtype) or not is_concrete(part):
            continue
        if is_point_set(reference) or not is_concrete(reference):
            reference = part
        training_columns = None if reference is part else _columns(reference)
        if part.size and (loss := _loss(_columns(part), training_columns, dtype, name)):
            warn(
                f"Casting {name} to {dtype} {loss}. Subtract an offset from it, or {ENABLE_X64}.",
                PrecisionWarning,
            )


def _fits(given: np.dtype, dtype: np.dtype) -> bool:
    """NumPy calls int64 safe in float64, which holds only 53 of its bits."""
    return np.can_cast(given, dtype) and (given.kind not in "iu" or given.itemsize < 8)


def _columns(array: Any) -> np.ndarray:
    """Of an array that several hosts hold, each judges a part that it can read."""
    is_global = isinstance(array, jax.Array) and not array.is_fully_addressable
    array = np.atleast_1d(np.asarray(array.addressable_data(0) if is_global else array))
    return array.reshape(len(array), -1)


def _loss(
    values: np.ndarray, training: np.ndarray | None, dtype: np.dtype, name: str
) -> str | None:
    moved = np.zeros(values.shape[1])
    exact = np.int64 if values.dtype.kind in "iu" else float  # Differences of integers wrap safely.
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in host_blocks(values):
            narrow = (
                values[rows].astype(dtype).astype(np.uint64 if values.dtype.kind == "u" else exact)
            )
            moves = np.abs(narrow.astype(exact) - values[rows].astype(exact))
            moved = np.maximum(moved, moves.max(axis=0))
    if np.isinf(moved).any():
        raise InputError(f"{name} has values too large for {dtype}. Rescale it, or {ENABLE_X64}.")
    reference = values if training is None else training
    low, high = reference.min(axis=0).tolist(), reference.max(axis=0).tolist()
    spread = np.array([float(top - bottom) for bottom, top in zip(low, high, strict=True)])
    for column in np.flatnonzero((moved > 0) & (spread > 0)):
        if moved[column] > _LARGEST_MOVE * spread[column]:
            return f"moves column {column} by {moved[column] / spread[column]:.2g} of its range"
        if training is None:
            distinct = np.unique(values[:_ROWS_SORTED, column])
            merged = np.mean(np.diff(distinct.astype(dtype), prepend=-np.inf) == 0)
            if merged > _LARGEST_MERGED_FRACTION:
                return f"merges {merged:.0%} of the distinct values of column {column}"
    return None
