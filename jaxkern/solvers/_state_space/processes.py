"""The Markov process behind a kernel on a line: k(τ) = hᵀ A(|τ|) h.

Every state has the identity as its prior covariance, so that no transition has an entry above 1.
Sums of kernels add states, and products multiply them (Särkkä and Solin, 2019, chapter 12).
"""

import abc
import dataclasses
import functools
import math
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.columnwise import Cosine, Laplace
from jaxkern._catalogue.matern import Matern
from jaxkern._catalogue.oscillator import Oscillator, damped_waves
from jaxkern._combinators.inputs import Selected
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped
from jaxkern._linalg.markov import Process
from jaxkern._measurements.sets import Measurements
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.sets import Points, is_point_set, parts
from jaxkern._runtime.arithmetic import exp
from jaxkern._runtime.device import is_accelerator_route
from jaxkern._runtime.guarded import safe_sqrt

MOST_STATES = 32  # A row costs the cube of their number.
_OTHER_SOLVERS = "For any kernel there are Cholesky(), ConjugateGradient() and Vecchia()."

_Entries: TypeAlias = dict[tuple[int, int], Array]  # Those that are not 0, by row and column.


class _Sparse(Process):
    """A process whose transitions are put together entry by entry."""

    @property
    @abc.abstractmethod
    def size(self) -> int: ...

    @abc.abstractmethod
    def entries(self, gaps: Float[Array, " c"]) -> _Entries: ...

    def transitions(self, gaps: Float[Array, " c"]) -> Float[Array, "J J c"]:
        entries, zero, size = self.entries(gaps), jnp.zeros_like(gaps), self.size
        if not is_accelerator_route():  # Fused into the stack, they would lose vector instructions.
            entries = jax.lax.optimization_barrier(entries)
        rows = [entries.get(place, zero) for place in np.ndindex(size, size)]
        return jnp.stack(rows).reshape(size, size, len(gaps))


class _Decay(_Sparse):
    """The Matérn kernel of order `degree` + ½, in the basis of Laguerre's functions."""

    rate: Float[Array, ""]
    degree: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.degree + 1

    @property
    def loadings(self) -> Float[Array, " J"]:
        h = np.array([(-1) ** j * math.comb(self.degree, j) for j in range(self.size)], float)
        return jnp.asarray(h / np.linalg.norm(h), self.rate.dtype)

    def entries(self, gaps: Float[Array, " c"]) -> _Entries:
        z = self.rate * gaps
        bands = [0 * z, exp(-z)]  # e^(−z) Lⱼ(2z), for the Laguerre polynomials of parameter −1.
        for j in range(self.degree):
            bands.append(((2 * j - 2 * z) * bands[-1] - (j - 1) * bands[-2]) / (j + 1))
        return {(i, j): bands[1 + i - j] for i in range(self.size) for j in range(i + 1)}


class _Swing(_Sparse):
    """The position of an oscillator, and its velocity over its angular frequency."""

    frequency: Float[Array, ""]
    damping: Float[Array, ""]
    size = 2

    @property
    def loadings(self) -> Float[Array, " J"]:
        return jnp.array([1, 0], self.frequency.dtype)

    def entries(self, gaps: Float[Array, " c"]) -> _Entries:
        cosine, sine = damped_waves(self.frequency * gaps, self.damping)
        lag = self.damping * sine
        return {(0, 0): cosine + lag, (0, 1): sine, (1, 0): -sine, (1, 1): cosine - lag}


class _Sum(_Sparse):
    """Independent processes, each times the root of its variance."""

    terms: tuple[_Sparse, ...]
    roots: tuple[Float[Array, ""], ...]

    @property
    def size(self) -> int:
        return sum(term.size for term in self.terms)

    @property
    def loadings(self) -> Float[Array, " J"]:
        pairs = zip(self.roots, self.terms, strict=True)
        return jnp.concatenate([root * term.loadings for root, term in pairs])

    def entries(self, gaps: Float[Array, " c"]) -> _Entries:
        found: _Entries = {}
        start = 0
        for term in self.terms:
            found |= {(start + i, start + j): a for (i, j), a in term.entries(gaps).items()}
            start += term.size
        return found


class _Product(_Sparse):
    """The Kronecker product of two states."""

    first: _Sparse
    second: _Sparse

    @property
    def size(self) -> int:
        return self.first.size * self.second.size

    @property
    def loadings(self) -> Float[Array, " J"]:
        return jnp.outer(self.first.loadings, self.second.loadings).ravel()

    def entries(self, gaps: Float[Array, " c"]) -> _Entries:
        inner, size = self.second.entries(gaps), self.second.size
        return {
            (size * i + m, size * j + n): a * b
            for (i, j), a in self.first.entries(gaps).items()
            for (m, n), b in inner.items()
        }


@dataclasses.dataclass(frozen=True)
class _Markov(Reading[_Sparse]):
    """The process of a kernel on one column."""

    dtype: np.dtype

    def sum(self, k: Sum, terms: list[_Sparse]) -> _Sparse:
        return _Sum(tuple(terms), (jnp.ones((), self.dtype),) * len(terms))

    def product(self, k: Product, factors: list[_Sparse]) -> _Sparse:
        return functools.reduce(_Product, factors)

    def scaled(self, k: Scaled, inner: _Sparse) -> _Sparse:
        return _Sum((inner,), (safe_sqrt(k.scale),))

    def power(self, k: Power, inner: _Sparse) -> _Sparse:
        return functools.reduce(_Product, [inner] * k.exponent, self(Constant()))

    def mapped(self, k: Mapped, inner: _Sparse) -> _Sparse:
        return inner if isinstance(k, Selected) else self.leaf(k)

    @functools.singledispatchmethod
    def leaf(self, k: Kernel) -> _Sparse:
        raise _refusal(k)

    @leaf.register
    def _constant(self, k: Constant) -> _Sparse:
        return _Decay(jnp.zeros((), self.dtype), 0)

    @leaf.register
    def _laplace(self, k: Laplace) -> _Sparse:
        return _Decay(k.column_settings(1)[0][0], 0)

    @leaf.register
    def _matern(self, k: Matern) -> _Sparse:
        if not isinstance(k.nu, float) or k.nu % 1 != 0.5:
            raise _refusal(k)
        return _Decay(math.sqrt(2 * k.nu) * k.column_settings(1)[0][0], int(k.nu))

    @leaf.register
    def _cosine(self, k: Cosine) -> _Sparse:
        return _Swing(2 * math.pi * k.column_settings(1)[0][0], jnp.zeros((), self.dtype))

    @leaf.register
    def _oscillator(self, k: Oscillator) -> _Sparse:
        return _Swing(k.column_settings(1)[0][0], 0.5 / k.quality)


def _refusal(k: Kernel) -> InputError:
    return InputError(
        f"StateSpace cannot take the term {k}. It takes Matérn kernels of a fixed order 0.5, 1.5, "
        "2.5, …, laplace, cosine, constant and oscillator, and their sums, products and multiples. "
        f"{_OTHER_SOLVERS}"
    )


class OnLine(NamedTuple):
    """A kernel and a set of points, as a process and its times."""

    process: Any
    times: Float[Array, " n"]

    @classmethod
    def of(cls, k: Kernel, X: Points, dtype: np.dtype) -> "OnLine":
        """An input map around the whole kernel, such as `select`, gives the times."""
        if k.is_matrix:
            raise InputError(
                f"StateSpace cannot take the matrix kernel {k}. Several outputs may share a scalar "
                f"kernel. {_OTHER_SOLVERS}"
            )
        if isinstance(X, Measurements):
            raise InputError(f"StateSpace takes points, not measurements. {_OTHER_SOLVERS}")
        if isinstance(k, Mapped):
            return cls.of(k.kernel, k.map_set(X), dtype)
        if isinstance(k, Scaled):
            process, times = cls.of(k.kernel, X, dtype)
            return cls(_Markov(dtype).scaled(k, process), times)
        if any(map(is_point_set, parts(X))):
            raise InputError(f"StateSpace needs points that are numbers. {_OTHER_SOLVERS}")
        if (columns := (times := as_matrix(X, dtype)).shape[1]) != 1:
            raise InputError(
                f"StateSpace needs points on a line, but X has {columns} columns. {_OTHER_SOLVERS}"
            )
        process = _Markov(dtype)(k)
        if process.size > MOST_STATES:
            raise InputError(
                f"{k} has {process.size:,} states, and StateSpace takes up to {MOST_STATES}. "
                f"{_OTHER_SOLVERS}"
            )
        return cls(process, times[:, 0])
