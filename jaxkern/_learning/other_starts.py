"""Other starts for the default search, from the units of the columns and of the targets."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._catalogue.columnwise import Cosine, Periodic
from jaxkern._catalogue.stationary import Stationary
from jaxkern._combinators.invariance import Invariant
from jaxkern._combinators.normalization import Normalized
from jaxkern._data.system import System
from jaxkern._kernel.algebra import Pointwise
from jaxkern._kernel.amplitude import rescaled
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped
from jaxkern._learning.objective import Objective
from jaxkern._learning.start import NOISE_FRACTION, Variances, moved
from jaxkern._measurements.sets import Measurements, plain_points
from jaxkern._parameters.parameter import Parameter
from jaxkern._parameters.stored import replace
from jaxkern._points.coordinates import as_matrix, per_column
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import Operated

# Factors on the lengthscales, the amplitude and the penalty. A lengthscale that is too long is what
# most often hides the fit, and within a factor of 3 the gradient finds it. If none is free, only a
# larger amplitude can make the function bend. The last of each is for a wave on a steep trend,
# whose noise is a far smaller part of the variance.
_WITH_LENGTHSCALES = (1, 1, 1), (0.3, 1, 1), (0.1, 1, 1), (0.03, 1, 1), (0.3, 1, 0.01)
_WITHOUT_LENGTHSCALES = (1, 1, 1), (1, 1e2, 1), (1, 1e4, 0.3), (1, 1e6, 0.1), (1, 1e4, 0.01)
_WITH_PERIODS = (1, 1, 1), (1, 1, 0.01)  # These take their periods from the periodogram.
_SHORTEST = 0.01  # Of the spread of its column. Below this a lengthscale may link no two rows.
FAR_OFF = 1e3  # A lengthscale that differs so much from that spread has next to no gradient.
_FREQUENCIES = 2048


class _Table(NamedTuple):
    """The columns that a stationary kernel sees, over the rows that are present."""

    values: Float[Array, "n d"]  # A row that is absent holds the mean.
    variances: Float[Array, " d"]

    @classmethod
    def of(cls, X: Points, present: Bool[Array, " n"]) -> "_Table":
        values, rows = as_matrix(X, jnp.result_type(float)), jnp.sum(present, dtype=float)
        first = values[jnp.argmax(present)][None]  # Taking it off keeps a constant column exact.
        values = jnp.where(present[:, None], values - first, 0)
        values = jnp.where(present[:, None], values - jnp.sum(values, 0, keepdims=True) / rows, 0)
        return cls(values, jnp.sum(values**2, axis=0) / rows)


@dataclasses.dataclass(frozen=True)
class _Leaves(Reading[Kernel]):
    """A kernel with each leaf changed. A stationary one comes with the table that it sees."""

    change: Callable[[Any, _Table | None], Kernel]
    points: Points
    present: Bool[Array, " n"]

    @classmethod
    def on(cls, system: System, change: Callable[[Any, _Table | None], Kernel]) -> "_Leaves":
        if not isinstance(X := plain_points(system.points), Measurements):
            return cls(change, X, system.present().reshape(count(X), -1).any(axis=1))
        points = max(X.kinds, key=lambda kind: kind.rows).points
        return cls(change, points, jnp.ones(count(points), bool))

    def within(self, k: Kernel) -> "_Leaves":
        return (
            dataclasses.replace(self, points=k.map_set(self.points))
            if isinstance(k, Mapped)
            else self
        )

    def leaf(self, k: Kernel) -> Kernel:
        if isinstance(k, Independent):
            return replace(k, kernels=tuple(map(self, k.kernels)))
        if isinstance(k, Pointwise | Normalized | Operated | Invariant):
            # Its one kernel sees the same points, or their like.
            return self.change(replace(k, kernel=self(k.child_kernels()[0])), None)
        return self.change(
            k, _Table.of(self.points, self.present) if isinstance(k, Stationary) else None
        )

    def sum(self, k: Kernel, terms: list[Kernel]) -> Kernel:
        return replace(k, terms=tuple(terms))

    def product(self, k: Kernel, factors: list[Kernel]) -> Kernel:
        return replace(k, factors=tuple(factors))

    def scaled(self, k: Kernel, inner: Kernel) -> Kernel:
        return replace(k, kernel=inner)

    power = mapped = weighted = scaled


class Survey(NamedTuple):
    """What the points say about the parameters of a kernel."""

    mismatch: Scalar  # The largest ratio between a free lengthscale and the spread of its column,
    unevenness: Scalar  # and between the spreads of columns that have one lengthscale.
    has_lengthscale: bool
    has_period: bool

    @classmethod
    def of(cls, k: Kernel, system: System) -> Self:
        mismatches, unevenness, periods = [], [], []

        def inspect(k: Any, table: _Table | None) -> Kernel:
            if _is_free(k, "lengthscale"):
                ratios = k.lengthscale / _spread(k, table)
                mismatches.append(jnp.max(jnp.maximum(ratios, 1 / ratios)))
                if table is not None and not isinstance(k, Periodic) and not k.lengthscale.ndim:
                    least = jnp.min(jnp.where(table.variances > 0, table.variances, jnp.inf))
                    unevenness.append(jnp.sqrt(table.variances.max() / least))
            periods.append(_has_one_period(k, table))
            return k

        _Leaves.on(system, inspect)(k)
        largest = lambda ratios: functools.reduce(jnp.maximum, ratios, jnp.ones((), float))
        return cls(largest(mismatches), largest(unevenness), bool(mismatches), any(periods))


def other_starts(
    objective: Objective, system: System, variances: Variances, survey: Survey
) -> Float[Array, "count size"]:
    """Positions at which the kernel's amplitude and lengthscales are those of the data."""
    start = objective.start

    def candidate(factors: Array, finds_period: bool = False) -> Array:
        def change(k: Kernel, table: _Table | None) -> Kernel:
            return _stretched(_tuned(k, table, system) if finds_period else k, table, factors[0])

        k = _Leaves.on(system, change)(start.kernel)
        prior = variances.prior
        if isinstance(system.points, Measurements):  # A derivative varies with the lengthscale.
            prior = (Variances.by_output if prior.ndim else Variances.of)(
                replace(system, kernel=cast(k, system.dtype))
            ).prior
        scaled = rescaled(k, factors[1] * variances.about_mean / prior)
        noise = NOISE_FRACTION * factors[2] * variances.about_average
        if scaled is None:  # Then only the ratio of the penalty to the amplitude can be tried.
            noise = jnp.minimum(noise, NOISE_FRACTION * prior) / factors[1]
        return objective.position(
            start._replace(kernel=scaled or k, penalty=moved(start.penalty, noise))
        )

    table = jnp.array(
        _WITH_LENGTHSCALES if survey.has_lengthscale else _WITHOUT_LENGTHSCALES, float
    )
    positions = jax.vmap(candidate)(table)
    if not survey.has_period:
        return positions
    tuned = jax.vmap(lambda factors: candidate(factors, True))(jnp.array(_WITH_PERIODS, float))
    return jnp.vstack([positions, tuned])


def step_scales(
    objective: Objective, system: System, variances: Variances
) -> Float[Array, " size"]:
    """How far each coordinate can move before the objective is new: 1, but for a period.

    That moves only until the wave is a quarter of a cycle out of step across the data. The factor
    of `coregional` is no logarithm, so it moves in the units of the targets.
    """

    def with_scale(k: Any, table: _Table | None) -> Kernel:
        if isinstance(k, Coregional) and _is_free(k, "factor"):
            factor, sizes = vars(k)["factor"], jnp.sqrt(jnp.diagonal(k.matrix))[:, None]
            scales = jnp.broadcast_to(sizes.astype(factor.raw.dtype), factor.raw.shape)
            return replace(k, factor=replace(factor, raw=scales))
        name, power = ("period", -1) if isinstance(k, Periodic) else ("frequency", 1)
        if table is None or not isinstance(k, Periodic | Cosine) or not _is_free(k, name):
            return k
        parameter, spans = vars(k)[name], jnp.ptp(table.values, axis=0)
        span = spans.reshape(parameter.raw.shape) if parameter.raw.ndim else spans.max()
        cycles = lambda raw: jnp.sum(span * replace(parameter, raw=raw).value ** power)
        scale = 1 / jnp.maximum(1, 4 * jnp.abs(jax.grad(cycles)(parameter.raw.astype(float))))
        return replace(k, **{name: replace(parameter, raw=scale.astype(parameter.raw.dtype))})

    ones = jax.tree.map(
        lambda a, is_free: jnp.ones_like(a) if is_free else a,
        objective.start,
        objective.start.movable(),
    )
    k, ratio = objective.start.kernel, variances.about_mean / variances.prior
    if k.is_matrix:
        k = rescaled(k, jnp.where(jnp.isfinite(jnp.log(ratio)), ratio, 1)) or k
    changed = _Leaves.on(system, with_scale)(k)
    kernel = jax.tree.map(
        lambda one, old, new: one if new is old else new,
        ones.kernel,
        k,
        changed,
    )
    scales = objective.position(ones._replace(kernel=kernel))
    return jnp.where(scales > 0, scales, 1)


def _is_free(k: Kernel, name: str) -> bool:
    return isinstance(parameter := vars(k).get(name), Parameter) and not parameter.frozen


def _has_one_period(k: Kernel, table: _Table | None) -> bool:
    return _is_free(k, "period") and table is not None and table.values.shape[1] == 1


def _spread(k: Any, table: _Table | None) -> Array:
    """The lengthscale at which two rows are about one apart; the kernel's own if it has no unit."""
    if table is None or isinstance(k, Periodic):
        return k.lengthscale
    own, variances = k.lengthscale, table.variances
    per_column(own, len(variances), "lengthscale")  # It refuses another number of columns.
    squares = (len(variances) * variances).reshape(own.shape) if own.ndim else jnp.sum(variances)
    return jnp.where(squares > 0, jnp.sqrt(squares), own)


def _stretched(k: Any, table: _Table | None, factor: Array) -> Kernel:
    """`k` with its lengthscale brought within reach of its column, and then times `factor`."""
    if not _is_free(k, "lengthscale"):
        return k
    spread = _spread(k, table)
    near = jnp.where(k.lengthscale < _SHORTEST * spread, spread, jnp.minimum(k.lengthscale, spread))
    return replace(k, lengthscale=moved(vars(k)["lengthscale"], factor * near))


def _tuned(k: Kernel, table: _Table | None, system: System) -> Kernel:
    """`k` with its period at the peak of the periodogram of the targets, less a cubic trend."""
    if table is None or not _has_one_period(k, table) or len(table.values) != system.rows:
        return k
    span, y = jnp.ptp(table.values), system.right_side()[:, 0].astype(float)
    t = table.values[:, 0] / span
    basis = jnp.linalg.qr(system.root_weights().astype(float)[:, None] * jnp.vander(t, 4))[0]
    y = y - dot(basis, dot(basis.T, y))
    # From two cycles in all to one in two rows, and fine enough to land within a peak.
    most = jnp.minimum(system.rows_present().astype(float) / 2, _FREQUENCIES / 4)
    cycles = jnp.linspace(2, most, _FREQUENCIES)

    def power(rows: Array) -> Array:
        angles = 2 * math.pi * cycles[rows, None] * t[None, :]
        return dot(jnp.cos(angles), y) ** 2 + dot(jnp.sin(angles), y) ** 2

    peak = cycles[jnp.argmax(map_blocks(power, _FREQUENCIES, 256))]
    return replace(k, period=moved(vars(k)["period"], span / peak))
