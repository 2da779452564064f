"""Arithmetic whose gradient is right where the value is 0, or has failed."""

import jax.numpy as jnp
from jaxtyping import Array, Bool


def safe_sqrt(squares: Array) -> Array:
    """The square root, with derivative 0 at 0 in place of infinity."""
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def reciprocal(values: Array) -> Array:
    """1/values, and 0 at 0."""
    return jnp.where(values == 0, 0, 1 / jnp.where(values == 0, 1, values))


def poisoned(value: Array, ok: Bool[Array, ""]) -> Array:
    """`value`, or NaN if not `ok`. A product, unlike `where`, makes the gradient NaN too."""
    return value * jnp.where(ok, 1, jnp.nan).astype(value.dtype)
