"""The spectral density of Bochner's theorem."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._points.conversion import as_numbers
from jaxkern._points.precision import cast, working_dtype
from jaxkern._runtime.arithmetic import exp, log
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.tracing import is_concrete
from jaxkern.features._factors import Atoms, Mixture, Rational, SpectralFactor
from jaxkern.features._spectrum import (
    SHORTEST_PERIODIC_LENGTHSCALE,
    Spectrum,
    Term,
    UnknownSpectrum,
)
from jaxkern.features._transform import cosine_transform

Density = Callable[[Float[Array, " d"]], Float[Array, ""]]

_MOST_COMPONENTS = 2**23  # Of a mixture. Each frequency is compared with all of them.
_FREQUENCIES_PER_BLOCK = 32


def spectral_density(k: Kernel, omega: Any) -> Float[Array, "..."]:
    """The spectral density S(ω) of a stationary kernel: k(x, y) = ∫ cos(ω·(x − y)) S(ω) dω.

    `omega` is one frequency, shaped as a point: a number or `(d,)`. Shape `(m, d)` gives m values.
    It covers the built-in stationary kernels, and their sums, products, multiples and `select`.
    A kernel that does not decay in every column, such as `periodic` alone, has no density.

    Your own stationary kernel on the line is integrated numerically, to about 1e-8 of the peak in
    float64 if it is continuous. A negative value then shows that it is no kernel.

    >>> round(float(jk.features.spectral_density(jk.laplace(), 1.0)) * 2 * np.pi, 4)
    1.0
    """
    omega = as_numbers(omega, "omega")
    if omega.ndim > 2 or not omega.size:
        raise InputError(f"omega must be a number, or of shape (d,) or (m, d), not {omega.shape}.")
    dtype = working_dtype(omega)
    values, conditions = _density(
        require_scalar_kernel(k, "spectral_density"), jnp.asarray(omega, dtype)
    )
    if is_concrete(values) and np.isnan(np.asarray(values)).any():
        failed = [fault for fault, holds in conditions.items() if not holds]
        short = f"has a periodic part with a lengthscale below {SHORTEST_PERIODIC_LENGTHSCALE}"
        raise InputError(
            f"No spectral density was found for {k}: it {min(failed, default=short)}. "
            "jk.features.nystrom gives features for any kernel."
        )
    return values


@compiled
def _density(k: Kernel, omega: Array) -> tuple[Array, dict[str, Array]]:
    k, shape = cast(k, omega.dtype), omega.shape[-1:]
    rows = omega.reshape(-1, math.prod(shape))
    conditions: dict[str, Array] = {}
    try:
        spectrum = Spectrum(tuple(range(rows.shape[1])), omega.dtype)(k)
        densities = [_of_term(term, rows.shape[1], k) for term in spectrum]
    except UnknownSpectrum as error:
        if rows.shape[1] > 1:
            raise InputError(
                f"{error} Only on the line is a density integrated numerically; for several "
                "frequencies there, give omega the shape (m, 1)."
            ) from None
        transform, conditions = cosine_transform(k, shape, omega.dtype)
        densities = [transform]
    total = jax.vmap(lambda row: sum(density(rows[row]) for density in densities))
    values = map_blocks(total, len(rows), _FREQUENCIES_PER_BLOCK).reshape(omega.shape[:-1])
    return functools.reduce(poisoned, conditions.values(), values), conditions


def _of_term(term: Term, dimension: int, k: Kernel) -> Density:
    continuous = [factor for factor in term.factors if not isinstance(factor, Atoms)]
    if flat := set(range(dimension)).difference(*(factor.columns for factor in continuous)):
        raise InputError(
            f"A term of {k} does not decay along column {min(flat)}, so its spectrum has point "
            "masses and no density. Multiply it by a kernel that decays, or use "
            "jk.features.fourier or jk.features.nystrom for its features."
        )
    if any(len(set(factor.columns)) < len(factor.columns) for factor in term.factors):
        raise UnknownSpectrum(f"{k} selects a column twice.")
    densities = list(map(_convolved, _linked(term.factors)))
    return lambda omega: term.mass * math.prod(density(omega) for density in densities)


def _linked(factors: Sequence[SpectralFactor]) -> list[list[SpectralFactor]]:
    """The factors in groups that share no column, and so are independent."""
    groups: list[list[SpectralFactor]] = []
    for factor in factors:
        meets = [any(set(factor.columns) & set(f.columns) for f in group) for group in groups]
        joined = [f for group, met in zip(groups, meets, strict=True) if met for f in group]
        groups = [group for group, met in zip(groups, meets, strict=True) if not met]
        groups.append([*joined, factor])
    return groups


def _convolved(group: list[SpectralFactor]) -> Density:
    """Means and variances add under convolution, so each factor is taken as a normal mixture."""
    if len(group) == 1:
        return lambda omega: group[0].density(omega[np.array(group[0].columns)])
    if any(isinstance(factor, Rational) for factor in group):
        raise UnknownSpectrum("A product with sobolev has no spectrum in closed form.")
    columns = sorted({column for factor in group for column in factor.columns})
    mixtures = [_widened(factor, columns) for factor in group]
    if math.prod(len(mixture[0]) for mixture in mixtures) * len(columns) > _MOST_COMPONENTS:
        raise UnknownSpectrum(f"A product of {len(group)} such factors is too large to convolve.")
    weights, means, variances = functools.reduce(_all_pairs, mixtures)

    def density(omega: Array) -> Array:
        offsets = omega[None, np.array(columns)] - means
        exponents = offsets**2 / variances + log(2 * math.pi * variances)
        return jnp.sum(weights * exp(-0.5 * jnp.sum(exponents, axis=1)))

    return density


def _widened(factor: SpectralFactor, columns: list[int]) -> Mixture:
    weights, means, variances = factor.mixture()
    zeros = jnp.zeros((len(weights), len(columns)), weights.dtype)
    own = zeros.at[:, np.searchsorted(columns, factor.columns)]
    return weights, own.set(means), own.set(variances)


def _all_pairs(first: Mixture, second: Mixture) -> Mixture:
    add = lambda a, b: (a[:, None] + b[None, :]).reshape(-1, a.shape[1])
    weights = (first[0][:, None] * second[0][None, :]).ravel()
    return weights, add(first[1], second[1]), add(first[2], second[2])
