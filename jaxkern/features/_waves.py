"""Fourier features that reach far into the tail of the spectrum, for draws from a posterior.

Among dense data the posterior's variance comes from that tail, which plain draws miss. So most
frequencies are evenly spaced in the logarithm of the tail's mass, and each is weighted to match.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import fixed
from jaxkern.features._fourier import Fourier, allot
from jaxkern.features._spectrum import Spectrum, Term

_SHARE_IN_TAIL = 0.6  # The other frequencies are spread by mass, and serve far from the data.


class Waves(Fourier):
    """Its draws are the masses of a term, and for each factor the tails and the directions."""

    def _sample(self, term: Term, draws: Any, n: int, dtype: np.dtype) -> tuple[Array, Array]:
        frequencies = jnp.zeros((n, self.dimension), dtype)
        for factor, numbers in zip(term.factors, draws[1:], strict=True):
            frequencies = frequencies.at[:, np.array(factor.columns)].add(factor.at_tail(*numbers))
        return frequencies, term.mass * draws[0][0]


def waves(k: Kernel, count: int, dimension: int, least: Array, key: PRNGKeyArray) -> Waves:
    """As `fourier`, in compiled code, out to where the tail has the `least` share of the mass."""
    spectrum = Spectrum(tuple(range(dimension)), least.dtype)(k)
    each = zip(spectrum, allot(spectrum, count), jax.random.split(key, len(spectrum)), strict=True)
    draws = tuple(_draw(term, n, -jnp.log(least), key) for term, n, key in each)
    return Waves(k, count, dimension, jax.tree.map(fixed, draws))


def _draw(term: Term, n: int, depth: Array, key: PRNGKeyArray) -> tuple[Any, ...]:
    """Each frequency is deep in the tail of one factor at most (Veach and Guibas 1995)."""
    number, dtype = len(term.factors), depth.dtype
    deep = int(_SHARE_IN_TAIL * n / number) if number else 0  # For each factor.
    density, draws = jnp.full(n, n - number * deep, dtype), []
    for place, factor in enumerate(term.factors):
        keys = jax.random.split(jax.random.fold_in(key, place), 3)
        strata = lambda size, key: (jax.random.permutation(key, size).astype(dtype) + 0.5) / size
        parts = [strata(deep, jax.random.fold_in(keys[0], i)) for i in range(number if deep else 0)]
        if deep:
            parts[place] = jnp.exp(-depth * parts[place])
        tails = jnp.concatenate([*parts, strata(n - number * deep, keys[1])])
        density += deep / (depth * tails)
        normal = jax.random.normal(keys[2], (n, len(factor.columns)), dtype)
        draws.append((tails, normal / jnp.linalg.norm(normal, axis=1, keepdims=True)))
    return (1 / density / jnp.sum(1 / density),), *draws
