"""Random rows, drawn on the host."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray


def host_generator(key: PRNGKeyArray | None) -> np.random.Generator:
    """A NumPy generator that follows `key`. It draws m of n rows without touching all n."""
    seed = jax.random.bits(jax.random.key(0) if key is None else key, dtype=np.uint32)
    return np.random.default_rng(int(seed))
