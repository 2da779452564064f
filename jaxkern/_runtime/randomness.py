"""The sources of random draws."""

import numbers

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._errors import InputError


def or_default(key: PRNGKeyArray | None) -> PRNGKeyArray:
    if isinstance(key, numbers.Integral):
        raise InputError(f"key must be a JAX key, such as jax.random.key({key}), not a seed.")
    return jax.random.key(0) if key is None else key


def host_generator(key: PRNGKeyArray | None) -> np.random.Generator:
    """A NumPy generator that follows `key`. It draws m of n rows without touching all n."""
    # The default key is zeros. Making it, or drawing from it, would compile several programs.
    words = [0] if key is None else np.asarray(jax.random.key_data(or_default(key)))
    return np.random.default_rng(words)
