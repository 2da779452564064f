"""A stationary kernel as a sum of products of factors whose spectra are known."""

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._catalogue.columnwise import Cosine, Laplace, Periodic
from jaxkern._catalogue.constructions import FromSpectrum, phases
from jaxkern._catalogue.matern import Matern
from jaxkern._catalogue.radial import Gaussian, RationalQuadratic
from jaxkern._catalogue.sobolev import BesselPotential, Sobolev, sobolev_modes
from jaxkern._combinators.inputs import Selected, Tensor
from jaxkern._combinators.normalization import Normalized
from jaxkern._combinators.series import PowerSeries
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped
from jaxkern._runtime.arithmetic import dot, exp
from jaxkern._runtime.guarded import poisoned
from jaxkern.features._factors import Atoms, GammaMixed, Normal, Rational, SpectralFactor

_MOST_TERMS = 256  # Each is traced apart, so more would compile for minutes.
_HARMONICS = 256
SHORTEST_PERIODIC_LENGTHSCALE = 0.025  # Down to here, the harmonics left out weigh under 1e-9.


class UnknownSpectrum(InputError):
    """Some part of a kernel is not stationary, or is a user's own."""


class Term(NamedTuple):
    """A product of kernels, whose spectrum is the convolution of theirs."""

    mass: Any  # The value at x = y.
    factors: tuple[SpectralFactor, ...]


@dataclasses.dataclass(frozen=True)
class Spectrum(Reading[list[Term]]):
    """The spectrum of a kernel that sees these columns of a point, by Bochner's theorem.

    Those of the leaves are in Rasmussen and Williams (2006), section 4.2.
    """

    columns: tuple[int, ...]
    dtype: np.dtype

    def within(self, k: Kernel) -> Self:
        if isinstance(k, Tensor) and len(k.factors) != len(self.columns):
            raise UnknownSpectrum(
                f"{k} has a known spectrum only if each part of a point is one number. Multiply "
                "jk.select(k, columns) on one array, or use jk.features.nystrom."
            )
        if isinstance(k, Selected):
            chosen = np.ravel(k.map_set(np.array([self.columns]))).tolist()
            return dataclasses.replace(self, columns=tuple(chosen))
        if isinstance(k, Mapped):
            raise _unknown(k)
        return self

    def sum(self, k: Sum, terms: list[list[Term]]) -> list[Term]:
        return list(itertools.chain(*terms))

    def product(self, k: Product, factors: list[list[Term]]) -> list[Term]:
        return _product(factors)

    def scaled(self, k: Scaled, inner: list[Term]) -> list[Term]:
        return _scaled(k.scale, inner)

    def power(self, k: Power, inner: list[Term]) -> list[Term]:
        return _product([inner] * k.exponent)

    def mapped(self, k: Mapped, inner: list[Term]) -> list[Term]:
        return inner

    @functools.singledispatchmethod
    def leaf(self, k: Kernel) -> list[Term]:
        raise _unknown(k)

    @leaf.register
    def _power_series(self, k: PowerSeries) -> list[Term]:
        return [
            term for j, c in enumerate(k.coefficients) for term in _scaled(c, self(k.kernel**j))
        ]

    @leaf.register
    def _normalized(self, k: Normalized) -> list[Term]:
        inner = self(k.kernel)
        return _scaled(1 / sum(term.mass for term in inner), inner)

    @leaf.register
    def _constant(self, k: Constant) -> list[Term]:
        return _term()

    @leaf.register
    def _gaussian(self, k: Gaussian) -> list[Term]:
        return _term(Normal(self.columns, self._scales(k)))

    @leaf.register
    def _matern(self, k: Matern) -> list[Term]:
        return _term(self._student(self.columns, self._scales(k), k.nu))

    @leaf.register
    def _rational_quadratic(self, k: RationalQuadratic) -> list[Term]:
        return _term(GammaMixed(self.columns, self._scales(k), k.alpha, 1))

    @leaf.register
    def _laplace(self, k: Laplace) -> list[Term]:
        pairs = zip(self.columns, self._scales(k), strict=True)
        return _term(*(self._student((column,), scale[None], 0.5) for column, scale in pairs))

    @leaf.register
    def _cosine(self, k: Cosine) -> list[Term]:
        frequencies = 2 * math.pi * self._scales(k)[None]
        return _term(Atoms(self.columns, frequencies, jnp.ones(1, self.dtype)))

    @leaf.register
    def _periodic(self, k: Periodic) -> list[Term]:
        return _term(*map(_harmonics, self.columns, *k.column_settings(len(self.columns))))

    @leaf.register
    def _bessel_potential(self, k: BesselPotential) -> list[Term]:
        k.column_settings(len(self.columns))  # It checks the dimension, as the next two do.
        scales = jnp.full(len(self.columns), (2 * k.matern_order) ** -0.5, self.dtype)
        return _term(self._student(self.columns, scales, k.matern_order), mass=k.peak_value)

    @leaf.register
    def _sobolev(self, k: Sobolev) -> list[Term]:
        if k.interval is not None:
            raise _unknown(k)
        k.line_coordinate(jnp.zeros(len(self.columns)))
        mass = float(sobolev_modes(k.order)[1].sum().real)
        return _term(Rational(self.columns, k.order, mass, self.dtype), mass=mass)

    @leaf.register
    def _from_spectrum(self, k: FromSpectrum) -> list[Term]:
        frequencies, masses = k.spectral_atoms(self.dtype)
        phases(frequencies, jnp.zeros(len(self.columns)))
        return _term(Atoms(self.columns, frequencies, masses / masses.sum()), mass=masses.sum())

    def _scales(self, k: Any) -> Array:
        """For each column, one over the lengthscale, or the frequency."""
        return k.column_settings(len(self.columns))[0]

    def _student(self, columns: tuple[int, ...], scales: Array, nu: Any) -> SpectralFactor:
        """The spectrum of a Matérn kernel is Student's t, with 2ν degrees of freedom."""
        return GammaMixed(columns, scales, jnp.asarray(nu, self.dtype), -1)


def _unknown(k: Kernel) -> UnknownSpectrum:
    return UnknownSpectrum(
        f"{k} is not a stationary kernel with a known spectrum. jk.features.nystrom gives "
        "features for any kernel."
    )


def _term(*factors: SpectralFactor, mass: Any = 1.0) -> list[Term]:
    return [Term(mass, factors)]


def _harmonics(column: int, period: Array, inverse_lengthscale: Array) -> Atoms:
    """The Fourier series of the periodic kernel in one column, by the midpoint rule."""
    angles = np.pi * (np.arange(_HARMONICS) + 0.5) / _HARMONICS
    orders = np.arange(_HARMONICS)
    transform = np.cos(np.outer(orders, angles)) * np.where(orders, 2, 1)[:, None] / _HARMONICS
    number = lambda values: jnp.asarray(values, period.dtype)
    values = exp(number(np.cos(angles) - 1) * inverse_lengthscale**2)
    masses = jnp.maximum(dot(number(transform), values), 0)
    masses = poisoned(masses, inverse_lengthscale * SHORTEST_PERIODIC_LENGTHSCALE <= 1.0001)
    return Atoms((column,), number(2 * np.pi * orders[:, None]) / period, masses)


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
