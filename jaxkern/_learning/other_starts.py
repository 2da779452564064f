"""Other starts for the default search, from the units of the columns and of the targets."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.columnwise import Periodic
from jaxkern._data.problem import Problem
from jaxkern._kernel.amplitude import is_free_amplitude, rescaled, shifted
from jaxkern._kernel.base import Kernel
from jaxkern._learning.objective import Objective, Position, Setting
from jaxkern._learning.periodogram import strongest_wave
from jaxkern._learning.start import NOISE_FRACTION, moved, or_one
from jaxkern._learning.survey import (
    Survey,
    Table,
    is_free,
    is_wave_on_line,
    spread,
    wave_of,
    with_leaves,
)
from jaxkern._learning.variances import Columns, Variances, prior_variance
from jaxkern._measurements.sets import Measurements, plain_points
from jaxkern._parameters.stored import replace
from jaxkern._runtime.tracing import is_tracing, numerics
from jaxkern.outputs._coregional import Coregional

# Factors on the lengthscales, the amplitude and the penalty. A lengthscale that is too long is what
# most often hides the fit, and within a factor of 3 the gradient finds it. If none is free, only a
# larger amplitude can make the function bend.
_NOISY = (2, 3, 0.3), (1, 1, 1), (0.3, 1, 1), (0.1, 1, 1), (0.03, 1, 1)
_NOISY_WITHOUT_LENGTHSCALES = (1, 0.01, 1), (1, 1, 1), (1, 1e2, 1), (1, 1e4, 0.3), (1, 1e6, 0.1)
# These are for a wave on a steep trend, whose noise is a far smaller part of the variance.
_QUIET = (0.3, 1, 1e-4), (0.1, 1, 1e-3), (0.03, 1, 1e-2)
_QUIET_WITHOUT_LENGTHSCALES = (1, 1e4, 0.01), (1, 1e2, 0.01), (1, 1, 1e-3)
_WITH_WAVES = (1, 1, 1), (1, 1, 0.01)  # These take their frequencies from the periodogram.
_SHORTEST = 0.01  # Of the spread of its column. Below this a lengthscale may link no two rows.
_TWINS_APART = 0.2


def in_standard_units(start: Setting, rows: Problem, variances: Variances) -> Setting:
    """What `start` would mean if the columns and the targets were standardised."""
    xp = numerics()

    def change(k: Any, table: Table | None) -> Kernel:
        if table is None or isinstance(k, Periodic) or not is_free(k, "lengthscale"):
            return k
        own, squares = xp.asarray(k.lengthscale), table.variances
        deviations = xp.sqrt(squares.reshape(own.shape) if own.ndim else squares.mean())
        return replace(k, lengthscale=moved(vars(k)["lengthscale"], own * or_one(deviations)))

    k = with_leaves(start.kernel, rows, change)
    unit = or_one(variances.unit)
    if (rows.loss and not rows.loss.has_scale) or (scaled := rescaled(k, unit)) is None:
        return start._replace(kernel=k)
    penalty = moved(start.penalty, unit * xp.asarray(start.penalty.value))
    return start._replace(kernel=scaled, penalty=penalty)


def other_starts(
    objective: Objective, start: Setting, rows: Problem, variances: Variances, survey: Survey
) -> list[Float[Array, "count size"]]:
    """Positions in the units of the data: noisy ones, quiet ones, and those with its waves."""
    xp = numerics()

    def position(k: Kernel, factors: Array) -> Position:
        k = with_leaves(k, rows, _stretching(factors[0]))
        is_measured = isinstance(plain_points(rows.points), Measurements)
        # The variance of a derivative changes with the lengthscale.
        own = lambda: prior_variance(rows.changed(kernel=k), variances.prior.ndim > 0)
        prior = own() if is_measured else variances.prior
        scaled = rescaled(k, or_one(factors[1] * variances.about_mean / prior))
        noise = NOISE_FRACTION * factors[2] * variances.about_average
        if scaled is None:  # Then only the ratio of the penalty to the amplitude can be tried.
            noise = xp.minimum(noise, NOISE_FRACTION * prior) / factors[1]
        penalty = moved(start.penalty, noise)
        return objective.position(start._replace(kernel=scaled or k, penalty=penalty))

    def positions(k: Kernel, table: Any) -> Any:
        at, table = lambda factors: position(k, factors), np.array(table, jnp.result_type(float))
        return jax.vmap(at)(table) if is_tracing() else np.stack(list(map(at, table)))

    without = _NOISY_WITHOUT_LENGTHSCALES + _QUIET_WITHOUT_LENGTHSCALES
    tables = _NOISY + _QUIET if survey.lengthscales else without
    found = positions(with_leaves(start.kernel, rows, _parting_twins()), tables)
    noisy, quiet = found[: len(_NOISY)], found[len(_NOISY) :]
    if not survey.has_wave:
        return [noisy, quiet, found[:0]]
    return [noisy, quiet, positions(with_leaves(start.kernel, rows, _tuning(rows)), _WITH_WAVES)]


def _stretching(factor: Array) -> Callable[[Any, Table | None], Kernel]:
    """Bring each lengthscale within reach of its column, and then multiply it by `factor`."""
    xp = numerics()

    def change(k: Any, table: Table | None) -> Kernel:
        if not is_free(k, "lengthscale"):
            return k
        own, most = xp.asarray(k.lengthscale), spread(k, table)
        near = xp.where(own < _SHORTEST * most, most, xp.minimum(own, most))
        return replace(k, lengthscale=moved(vars(k)["lengthscale"], factor * near))

    return change


def _parting_twins() -> Callable[[Any, Table | None], Kernel]:
    """Terms that start equal get equal gradients, and so would stay equal."""
    xp, seen = numerics(), []  # type: ignore[var-annotated]

    def change(k: Any, table: Table | None) -> Kernel:
        name, power = wave_of(k) or ("lengthscale", -1)
        if table is None or not is_free(k, name):
            return k
        own, kind = xp.asarray(getattr(k, name)), (jax.tree.structure(k), table.values.shape)
        is_twin = lambda other: xp.all(other[0] == own) & xp.all(other[1] == table.variances)
        alike = (other for its, *other in seen if (its, other[0].shape) == (kind, own.shape))
        twins = sum(map(is_twin, alike))
        seen.append((kind, own, table.variances))
        if name == "lengthscale":
            own = xp.minimum(own, spread(k, table))
        return replace(k, **{name: moved(vars(k)[name], own * _TWINS_APART ** (-power * twins))})

    return change


def _tuning(rows: Problem) -> Callable[[Any, Table | None], Kernel]:
    """Give each wave the strongest frequency of the targets that no earlier one has taken."""
    xp, columns = numerics(), Columns.of(rows)
    y = columns.residuals[:, 0]

    def change(k: Any, table: Table | None) -> Kernel:
        nonlocal y
        if not (wave := wave_of(k)) or not is_wave_on_line(k, table) or len(table.values) != len(y):  # type: ignore[union-attr]
            return k
        frequency, y = strongest_wave(table.values[:, 0], y, columns.weights)  # type: ignore[union-attr]
        return replace(k, **{wave[0]: moved(vars(k)[wave[0]], xp.asarray(frequency) ** wave[1])})

    return change


def step_scales(
    objective: Objective, start: Setting, rows: Problem, variances: Variances, of_mean: Any
) -> Position:
    """The step scale of each parameter: 1, but for a mean, a wave and the factor of `coregional`.

    A wave moves only until it is a quarter of a cycle out of step across the data. The factor is no
    logarithm, so it moves in the units of the targets.
    """
    xp = numerics()

    def with_scale(k: Any, table: Table | None) -> Kernel:
        if isinstance(k, Coregional) and is_free(k, "factor"):
            factor, sizes = vars(k)["factor"], xp.sqrt(xp.diagonal(xp.asarray(k.matrix)))[:, None]
            return replace(k, factor=replace(factor, raw=xp.broadcast_to(sizes, factor.raw.shape)))
        if table is None or not (wave := wave_of(k)):
            return k
        parameter, spans = vars(k)[wave[0]], xp.ptp(table.values, axis=0)
        raw = xp.asarray(parameter.raw)
        span = spans.reshape(raw.shape) if raw.ndim else spans.max()
        value = lambda raw: xp.asarray(replace(parameter, raw=xp.asarray(raw)).value)
        cycles = lambda raw: span * value(raw) ** wave[1]
        slope = xp.abs(cycles(raw + 0.5) - cycles(raw - 0.5))
        return replace(k, **{wave[0]: replace(parameter, raw=1 / xp.maximum(1, 4 * slope))})

    k = start.kernel
    k = (rescaled(k, or_one(variances.about_mean / variances.prior)) or k) if k.is_matrix else k
    ones = lambda old, new: np.ones(np.shape(old)) if new is old else new
    scaled = start._replace(kernel=with_leaves(k, rows, with_scale), mean=of_mean or start.mean)
    scales = jax.tree.map(ones, start._replace(kernel=k), scaled)
    return or_one(objective.position(scales))


def scaling(objective: Objective, start: Setting) -> Position | None:
    """The step that multiplies both the kernel and the penalty by e, if they are free to."""
    larger: Any = rescaled(start.kernel, math.e)
    is_linear = larger is not None and not larger.is_matrix and start.loss is None
    if not (is_linear and objective.is_likelihood and is_free_amplitude(start.penalty)):
        return None
    scaled = start._replace(kernel=larger, penalty=shifted(start.penalty, 1))
    return objective.position(scaled) - objective.position(start)
