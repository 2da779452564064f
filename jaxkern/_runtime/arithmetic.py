"""Products, exponentials and logarithms at full precision.

By default a TPU's `exp` errs by up to a hundred units in the last place and its logarithms by
thousands, which makes Gram matrices indefinite. On a CPU the setting below changes nothing.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

exp, expm1, log, log1p = (
    functools.partial(fn, accuracy=jax.lax.AccuracyMode.HIGHEST)
    for fn in (jax.lax.exp, jax.lax.expm1, jax.lax.log, jax.lax.log1p)
)


def dot(a: Array, b: Array) -> Array:
    """`a @ b`, never in TF32 or bfloat16, whose three digits make Gram matrices indefinite."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def times(matrix: Array, v: Array) -> Array:
    """`dot` for a large matrix and a few columns.

    For one column it is a sum. That fuses with what computes the matrix, and on a CPU it is twice
    as fast even where the matrix is stored.
    """
    return jnp.sum(matrix * v.T, axis=1, keepdims=True) if v.shape[1] == 1 else dot(matrix, v)


def softmax(logs: Array, axis: int = 0) -> Array:
    values = exp(logs - _peak(logs, axis))
    return values / jnp.sum(values, axis, keepdims=True)


def logsumexp(logs: Array, axis: int = 0) -> Array:
    peak = _peak(logs, axis)
    return log(jnp.sum(exp(logs - peak), axis)) + peak.squeeze(axis)


def _peak(logs: Array, axis: int) -> Array:
    peak = jax.lax.stop_gradient(jnp.max(logs, axis, keepdims=True))
    return jnp.where(jnp.isfinite(peak), peak, 0)
