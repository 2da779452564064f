"""Matrix products at full precision."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def dot(a: Array, b: Array) -> Array:
    """`a @ b`, never in TF32 or bfloat16, whose three digits make Gram matrices indefinite."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)
