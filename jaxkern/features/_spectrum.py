"""A stationary kernel as a sum of products of factors whose spectra are known."""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._catalogue.columnwise import Cosine, Laplace, Periodic
from jaxkern._catalogue.constructions import FromSpectrum, phases
from jaxkern._catalogue.matern import Matern
from jaxkern._catalogue.radial import Gaussian, RationalQuadratic
from jaxkern._catalogue.sobolev import BesselPotential, Sobolev, _modes
from jaxkern._combinators.inputs import Selected, Tensor
from jaxkern._combinators.normalization import Normalized
from jaxkern._combinators.series import PowerSeries
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import poisoned
from jaxkern.features._factors import Atoms, Factor, GammaMixed, Normal, Rational

_MOST_TERMS = 256
_HARMONICS = 256
SHORTEST_PERIODIC_LENGTHSCALE = 0.025  # Down to here, the harmonics left out weigh under 1e-9.


class UnknownSpectrum(InputError):
    """Some part of a kernel is not stationary, or is a user's own."""


class Term(NamedTuple):
    mass: Any  # The value at x = y.
    factors: tuple[Factor, ...]


def terms(k: Kernel, columns: tuple[int, ...], dtype: np.dtype) -> list[Term]:
    """The spectrum of `k`, which sees these columns of a point."""
    within = lambda child: terms(child, columns, dtype)
    match k:
        case Sum():
            return [term for child in k.terms for term in within(child)]
        case Tensor() if len(k.factors) != len(columns):
            raise UnknownSpectrum(
                f"{k} has a known spectrum only if each part of a point is one number. Multiply "
                "jk.select(k, columns) on one array, or use jk.features.nystrom."
            )
        case Product():
            return _product(list(map(within, k.factors)))
        case Power():
            return _product([within(k.kernel)] * k.exponent)
        case Scaled():
            return _scaled(k.scale, within(k.kernel))
        case PowerSeries():
            powers = (_scaled(c, within(k.kernel**j)) for j, c in enumerate(k.coefficients))
            return list(itertools.chain(*powers))
        case Normalized():
            inner = within(k.kernel)
            return _scaled(1 / sum(term.mass for term in inner), inner)
        case Selected():
            chosen = np.ravel(k._map(np.array([columns]))).tolist()
            return terms(k.kernel, tuple(chosen), dtype)
    return [_basic(k, columns, dtype)]


def _basic(k: Kernel, columns: tuple[int, ...], dtype: np.dtype) -> Term:
    size, number = len(columns), lambda value: jnp.asarray(value, dtype)
    factors: Any
    match k:
        case Constant():
            factors = []
        case Gaussian():
            factors = [Normal(columns, *k._settings(size))]
        case Matern():
            factors = [GammaMixed(columns, k._settings(size)[0], number(k.nu), -1)]
        case RationalQuadratic():
            factors = [GammaMixed(columns, k._settings(size)[0], k.alpha, 1)]
        case Laplace():
            pairs = zip(columns, k._settings(size)[0], strict=True)
            factors = [GammaMixed((c,), scale[None], number(0.5), -1) for c, scale in pairs]
        case Cosine():
            factors = [Atoms(columns, 2 * math.pi * k._settings(size)[0][None], number([1]))]
        case Periodic():
            factors = map(_harmonics, columns, *k._settings(size))
        case BesselPotential():
            k._settings(size)
            scales = number([(2 * k._nu) ** -0.5] * size)
            return Term(k._peak, (GammaMixed(columns, scales, number(k._nu), -1),))
        case Sobolev(interval=None):
            k._coordinate(jnp.zeros(size))
            mass = float(_modes(k.order)[1].sum().real)
            return Term(mass, (Rational(columns, k.order, mass, dtype),))
        case FromSpectrum():
            frequencies, masses = k._atoms(dtype)
            phases(frequencies, jnp.zeros(size))
            return Term(masses.sum(), (Atoms(columns, frequencies, masses / masses.sum()),))
        case _:
            raise UnknownSpectrum(
                f"{k} is not a stationary kernel with a known spectrum. jk.features.nystrom gives "
                "features for any kernel."
            )
    return Term(1.0, tuple(factors))


def _harmonics(column: int, period: Array, inverse_lengthscale: Array) -> Atoms:
    """The Fourier series of the periodic kernel in one column, by the midpoint rule."""
    angles = np.pi * (np.arange(_HARMONICS) + 0.5) / _HARMONICS
    orders = np.arange(_HARMONICS)
    transform = np.cos(np.outer(orders, angles)) * np.where(orders, 2, 1)[:, None] / _HARMONICS
    number = lambda values: jnp.asarray(values, period.dtype)
    values = jnp.exp(number(np.cos(angles) - 1) * inverse_lengthscale**2)
    shares = jnp.maximum(dot(number(transform), values), 0)
    shares = poisoned(shares, inverse_lengthscale * SHORTEST_PERIODIC_LENGTHSCALE <= 1.0001)
    return Atoms((column,), number(2 * np.pi * orders[:, None]) / period, shares)


def _scaled(scale: Any, inner: list[Term]) -> list[Term]:
    return [Term(scale * mass, factors) for mass, factors in inner]


def _product(sums: list[list[Term]]) -> list[Term]:
    if (size := math.prod(map(len, sums))) > _MOST_TERMS:
        raise UnknownSpectrum(
            f"Multiplied out, the kernel has {size:,} terms, and the limit is {_MOST_TERMS}. "
            "jk.features.nystrom gives features for any kernel."
        )
    return [
        Term(math.prod(term.mass for term in choice), sum((term.factors for term in choice), ()))
        for choice in itertools.product(*sums)
    ]
