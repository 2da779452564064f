"""The leaves of a kernel, each beside the columns that it sees."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._catalogue.columnwise import Cosine, Periodic
from jaxkern._catalogue.stationary import Stationary
from jaxkern._combinators.inputs import Warped
from jaxkern._combinators.invariance import Invariant
from jaxkern._combinators.normalization import Normalized
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Pointwise, Scaled
from jaxkern._kernel.amplitude import rescaled
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._measurements.sets import Measurements, plain_points
from jaxkern._parameters.parameter import Parameter, trainable
from jaxkern._parameters.stored import replace
from jaxkern._points.coordinates import as_matrix, per_column
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, expanded, parts
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import numerics
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import Operated

LARGEST_MISMATCH = 1e3  # Of amplitudes. A search closes a smaller one in its first few steps.


class Table(NamedTuple):
    """The columns that a stationary kernel sees, over the rows that are present."""

    values: Float[Array, "n d"]  # A row that is absent holds the mean.
    variances: Float[Array, " d"]

    @classmethod
    def of(cls, X: Points, present: Bool[Array, " n"]) -> "Table":
        xp = numerics()
        values = as_matrix(X, jnp.result_type(float), xp)
        rows = present.sum(dtype=values.dtype)
        first = values[xp.argmax(present)][None]  # Taking it off keeps a constant column exact.
        values = xp.where(present[:, None], values - first, 0)
        values = xp.where(present[:, None], values - values.sum(0, keepdims=True) / rows, 0)
        return cls(values, (values**2).sum(axis=0) / rows)


Change = Callable[[Any, Table | None], Kernel]


def with_leaves(k: Kernel, rows: Problem, change: Change) -> Kernel:
    """`k` with each leaf changed. A stationary one comes with the table that it sees."""
    return _Leaves(change, *_seen(rows), rows.dtype)(k)


def with_even_terms(rows: Problem, size: Scalar) -> Kernel:
    """The kernel, with each term brought to `size` in any sum whose terms are far apart.

    A term that is lost beside another has no gradient, so a search would never bring it back.
    """
    return _EvenTerms(lambda k, _: k, *_seen(rows), rows.dtype, size)(rows.kernel)


def _seen(rows: Problem) -> tuple[Points, Bool[Array, " n"]]:
    """The points, and which of them are present."""
    xp, X = numerics(), expanded(plain_points(rows.points))
    if is_measured := isinstance(X, Measurements):
        X = max(X.kinds, key=lambda kind: kind.rows).points
    weights = xp.ones(count(X)) if is_measured or rows.weights is None else xp.asarray(rows.weights)
    return X, (weights > 0).reshape(count(X), -1).any(axis=1)


@dataclasses.dataclass(frozen=True)
class _Leaves(Reading[Kernel]):
    """The fold of `with_leaves`."""

    change: Change
    points: Points
    present: Bool[Array, " n"]
    dtype: Any

    def within(self, k: Kernel) -> "_Leaves":
        if not isinstance(k, Mapped):
            return self
        return dataclasses.replace(self, points=_mapped(k, self.points, self.dtype))

    def leaf(self, k: Kernel) -> Kernel:
        if isinstance(k, Independent):
            return replace(k, kernels=tuple(map(self, k.kernels)))
        if isinstance(k, Pointwise | Normalized | Operated | Invariant):
            # Its one kernel sees the same points, or their like.
            return self.change(replace(k, kernel=self(k.child_kernels()[0])), None)
        is_stationary = isinstance(k, Stationary)
        return self.change(k, Table.of(self.points, self.present) if is_stationary else None)

    def sum(self, k: Kernel, terms: list[Kernel]) -> Kernel:
        return replace(k, terms=tuple(terms))

    def product(self, k: Kernel, factors: list[Kernel]) -> Kernel:
        return replace(k, factors=tuple(factors))

    def scaled(self, k: Kernel, inner: Kernel) -> Kernel:
        return replace(k, kernel=inner)

    power = mapped = weighted = scaled


@dataclasses.dataclass(frozen=True)
class _EvenTerms(_Leaves):
    """The fold of `with_even_terms`."""

    size: Scalar

    def sum(self, k: Kernel, terms: list[Kernel]) -> Kernel:
        if k.is_matrix:
            return super().sum(k, terms)
        own, X = cast((terms, self.points), self.dtype)
        diagonals = [gram_diagonal(term, X, self.dtype) for term in own]
        logs = jnp.log(jnp.mean(jnp.stack(diagonals), axis=1, where=self.present[None]) / self.size)
        logs = jnp.where(jnp.isfinite(logs), logs, jnp.nan)
        is_uneven = jnp.nanmax(logs) - jnp.nanmin(logs) > math.log(LARGEST_MISMATCH)
        factors = jnp.exp(-jnp.where(is_uneven & ~jnp.isnan(logs), logs, 0))
        return super().sum(k, [rescaled(t, f) or t for t, f in zip(terms, factors, strict=True)])


@compiled
def _mapped(k: Mapped, X: Points, dtype: Any) -> Points:
    return cast(k, dtype).map_set(cast(X, dtype))


class Survey(NamedTuple):
    """What the points say about the parameters of a kernel."""

    mismatch: Scalar  # The largest ratio between a free lengthscale and the spread of its column,
    unevenness: Scalar  # and between the spreads of columns that have one lengthscale.
    lengthscales: int  # How many leaves have a free one.
    has_wave: bool

    @classmethod
    def of(cls, k: Kernel, rows: Problem) -> Self:
        xp, mismatches, unevenness, waves = numerics(), [], [], []

        def inspect(k: Any, table: Table | None) -> Kernel:
            if is_free(k, "lengthscale"):
                ratios = xp.asarray(k.lengthscale) / spread(k, table)
                mismatches.append(xp.max(xp.maximum(ratios, 1 / ratios)))
                if table is not None and not isinstance(k, Periodic) and not k.lengthscale.ndim:
                    least = xp.min(xp.where(table.variances > 0, table.variances, xp.inf))
                    unevenness.append(xp.sqrt(table.variances.max() / least))
            waves.append(is_wave_on_line(k, table))
            return k

        with_leaves(k, rows, inspect)
        largest = lambda ratios: functools.reduce(xp.maximum, ratios, xp.ones(()))
        return cls(largest(mismatches), largest(unevenness), len(mismatches), any(waves))


def require_distinct_images(k: Kernel, rows: Problem) -> None:
    """A warp that makes all rows equal has no gradient, so learning could never leave it."""
    k, X = k.kernel if isinstance(k, Scaled) else k, plain_points(rows.points)
    is_learned = isinstance(k, Warped) and any(jax.tree.leaves(trainable(vars(k)["function"])))
    if not is_learned or isinstance(X, Measurements):
        return
    is_constant = lambda a: eqx.is_array(a) and np.all(np.asarray(a) == np.asarray(a)[:1])
    images = _mapped(k, X, rows.dtype)  # type: ignore[arg-type]
    if all(map(is_constant, parts(images))) and not all(map(is_constant, parts(X))):
        raise InputError(
            "The warp takes every row to the same point, so nothing can be learned. A last layer "
            "of zeros does that. So does BatchNorm, as a warp sees one point at a time; for that, "
            "see the recipe 'Batch statistics and dropout'."
        )


def is_free(k: Kernel, name: str) -> bool:
    return isinstance(parameter := vars(k).get(name), Parameter) and not parameter.frozen


def wave_of(k: Kernel) -> tuple[str, int] | None:
    """The free parameter that sets how often `k` repeats, and its power that is a frequency."""
    name, power = ("period", -1) if isinstance(k, Periodic) else ("frequency", 1)
    return (name, power) if isinstance(k, Periodic | Cosine) and is_free(k, name) else None


def is_wave_on_line(k: Kernel, table: Table | None) -> bool:
    return wave_of(k) is not None and table is not None and table.values.shape[1] == 1


def spread(k: Any, table: Table | None) -> Array:
    """The lengthscale at which two rows are about one apart; the kernel's own if it has no unit."""
    xp = numerics()
    own = xp.asarray(k.lengthscale)
    if table is None or isinstance(k, Periodic):
        return own
    variances = table.variances
    if own.ndim:
        per_column(own, len(variances), "lengthscale")  # It refuses another number of columns.
    squares = (len(variances) * variances).reshape(own.shape) if own.ndim else variances.sum()
    return xp.where(squares > 0, xp.sqrt(squares), own)
