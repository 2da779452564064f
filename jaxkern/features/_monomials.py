"""The features of the powers of a dot product."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def count_monomials(variables: int, degrees: range) -> int:
    below = math.comb(variables + degrees.start - 1, variables)
    return math.comb(variables + degrees.stop - 1, variables) - below


def monomials(
    v: Float[Array, " d"],
    degrees: range,
    roots: Sequence[Array] | None = None,
    *,
    is_exponential: bool = False,
) -> Float[Array, " p"]:
    """Features of Σₜ roots[t]² (v·w)ᵗ, by rising degree; with each term over t! if exponential."""
    positions, multinomials, levels = _table(len(v), degrees)
    steps = jnp.broadcast_to(v[:, None], (len(v), degrees[-1]))
    if is_exponential:  # Dividing at each step keeps vᵗ/√t! in range where neither part is.
        steps = steps / jnp.asarray(np.sqrt(np.arange(1, degrees.stop))[None, :], v.dtype)
    powers = jnp.concatenate([jnp.ones((len(v), 1), v.dtype), jnp.cumprod(steps, axis=1)], axis=1)
    values = functools.reduce(operator.mul, (powers.ravel()[column] for column in positions.T))
    if not is_exponential:
        values = values * jnp.asarray(multinomials, v.dtype)
    return values if roots is None else values * jnp.stack(list(roots)).astype(v.dtype)[levels]


@functools.lru_cache(maxsize=32)
def _table(variables: int, degrees: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each monomial: the powers in it, the root of its multinomial, and its place by degree."""
    width = max(1, min(variables, degrees[-1]))
    positions, log_multinomials, levels = [], [], []
    for level, degree in enumerate(degrees):
        for choice in itertools.combinations_with_replacement(range(variables), degree):
            exponents = collections.Counter(choice)
            found = [variable * degrees.stop + power for variable, power in exponents.items()]
            positions.append(found + [0] * (width - len(found)))
            repeats = sum(math.lgamma(power + 1) for power in exponents.values())
            log_multinomials.append(math.lgamma(degree + 1) - repeats)
            levels.append(level)
    return np.array(positions), np.exp(np.array(log_multinomials) / 2), np.array(levels)
