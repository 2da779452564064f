"""Random Fourier features."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxkern._catalogue.constructions import phases, waves
from jaxkern._catalogue.featured import FeatureMap, Features
from jaxkern._combinators.inputs import Selected
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.printing import call
from jaxkern._points.conversion import whole_number
from jaxkern._points.coordinates import as_vector
from jaxkern._points.precision import all_finite, cast
from jaxkern._points.sets import Point, parts
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete
from jaxkern.features._spectrum import SHORTEST_PERIODIC_LENGTHSCALE, Spectrum, Term

Draws = tuple[tuple[tuple[Array, ...], ...], ...]  # For each term, for each of its factors.


class Fourier(FeatureMap):
    """The random features of Rahimi and Recht (2007), as pairs of a cosine and a sine."""

    count: int = eqx.field(static=True)
    dimension: int = eqx.field(static=True)
    _draws: Draws
    is_smooth = True  # Waves have all derivatives, however rough the kernel is.

    def feature_function(self, dtype: np.dtype) -> Features:
        spectrum = Spectrum(tuple(range(self.dimension)), dtype)(self.kernel)
        each = zip(spectrum, self._draws, allot(spectrum, self.count), strict=True)
        samples = [self._sample(*term, dtype) for term in each]
        frequencies, masses = map(jnp.concatenate, zip(*samples, strict=True))
        amplitudes, pairs = safe_sqrt(masses), self.count // 2

        def features(x: Point) -> Array:
            self._require_columns(x)
            angles = phases(frequencies, as_vector(x))
            # An odd count leaves one frequency a single feature, cos + sin. Its product has the
            # extra term sin ω·(x + y), whose mean is 0 because spectra are even.
            odd = amplitudes[pairs:] * (jnp.cos(angles[pairs:]) + jnp.sin(angles[pairs:]))
            return jnp.concatenate([waves(angles[:pairs], amplitudes[:pairs]), odd])

        return features

    def _sample(self, term: Term, draws: Any, n: int, dtype: np.dtype) -> tuple[Array, Array]:
        frequencies, masses = jnp.zeros((n, self.dimension), dtype), jnp.full(n, 1 / n, dtype)
        for factor, numbers in zip(term.factors, draws, strict=True):
            own, weights = factor.sample(*numbers)
            frequencies = frequencies.at[:, np.array(factor.columns)].add(own)
            masses = masses * weights
        return frequencies, term.mass * masses

    def _require_columns(self, x: Point) -> None:
        is_flat = x.ndim <= 1 if eqx.is_array(x) else all(np.size(p) == 1 for p in parts(x))
        if not is_flat and _selects(self.kernel):
            raise InputError(
                "Fourier features read select as a choice of columns, so each point must be one "
                "vector. Join its parts, or use jk.features.nystrom."
            )

    def __repr__(self) -> str:
        return call("fourier", self.kernel, count=self.count, dimension=self.dimension)


def _selects(k: Kernel) -> bool:
    return isinstance(k, Selected) or any(map(_selects, k.child_kernels()))


def allot(spectrum: list[Term], count: int) -> list[int]:
    """The frequencies of each term: one for a constant, and equal numbers for the others."""
    spare = math.ceil(count / 2) - len(spectrum)
    if spare < 0:
        raise InputError(
            f"The kernel is a sum of {len(spectrum)} terms, so count must be at least "
            f"{2 * len(spectrum) - 1}, but is {count}."
        )
    sizes = [1] * len(spectrum)
    varying = [i for i, term in enumerate(spectrum) if term.factors] or [0]
    for rank, i in enumerate(varying):
        sizes[i] += len(range(rank, spare, len(varying)))
    return sizes


@compiled
def _draw(k: Kernel, count: int, dimension: int, key: PRNGKeyArray) -> Draws:
    dtype = np.dtype(jnp.result_type(float))
    spectrum = Spectrum(tuple(range(dimension)), dtype)(cast(k, dtype))
    keys = iter(jax.random.split(key, sum(len(term.factors) for term in spectrum)))
    return tuple(
        tuple(factor.draws(next(keys), n) for factor in term.factors)
        for term, n in zip(spectrum, allot(spectrum, count), strict=True)
    )


def fourier(
    k: Kernel, count: int, dimension: int, *, key: PRNGKeyArray | None = None
) -> FeatureMap:
    """Random Fourier features, whose inner product approximates the stationary kernel `k`.

    They are `count` features cos(ω·x) and sin(ω·x), with ω drawn from the spectrum of `k`. Their
    inner product has the mean k(x, y), and an error that falls as 1/√count. `k` is any built-in
    stationary kernel on `dimension` columns, or their sums, products, multiples and `select`; the
    terms of a sum share the frequencies equally. The draws are fixed, and the features are
    differentiable in the kernel's parameters, which can still be learned.

    >>> phi = jk.features.fourier(jk.gaussian(), 20_000, 1)
    >>> round(float(phi(0.0) @ phi(1.0)), 1)
    0.6
    """
    count, dimension = whole_number(count, "count", 1), whole_number(dimension, "dimension", 1)
    draws = _draw(require_scalar_kernel(k, "fourier"), count, dimension, or_default(key))
    if is_concrete(draws) and not all_finite(draws):
        raise InputError(
            f"The spectrum of {k} cannot be sampled: it is 0 or negative, or a periodic kernel has "
            f"a lengthscale below {SHORTEST_PERIODIC_LENGTHSCALE}. Use jk.features.nystrom."
        )
    return Fourier(k, count, dimension, jax.tree.map(fixed, draws))
