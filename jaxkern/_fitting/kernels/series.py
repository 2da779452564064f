"""The kernel for one column: a trend, rough detail, any seasons, and perhaps one sudden step."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jaxkern._catalogue.columnwise import cosine, periodic
from jaxkern._catalogue.featured import from_features
from jaxkern._catalogue.matern import matern
from jaxkern._catalogue.radial import gaussian
from jaxkern._combinators.weighting import modulate
from jaxkern._fitting.kernels.columns import Columns
from jaxkern._fitting.kernels.envelopes import Growth, Line, Step, level_coefficients
from jaxkern._fitting.kernels.family import FIRST_LENGTHS, Family, Units, log_normal, standard
from jaxkern._fitting.kernels.months import MonthDay
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import Parameter, fixed
from jaxkern._parameters.stored import replace
from jaxkern._runtime.tracing import array_module

# The median of each prior, and the deviation of its logarithm. Lengths are in deviations of x.
_TREND, _TREND_SPREAD = np.transpose(
    [
        (0.1, 2.0),  # The amplitude of the line.
        (0.2, 1.5),  # That of the swings about it,
        (1.5, 1.0),  # and their length.
        (0.2, 1.5),  # The amplitude of the rough term,
        (0.7, 1.2),  # and its length.
        (0.01, 2.0),  # The amplitude of a smooth function of a column that is no time,
        (1.5, 1.0),  # and its length.
    ]
)
_IS_LENGTH, _IS_SMOOTH = np.array([[0, 0, 1, 0, 1, 0, 1], [0, 0, 1, 0, 0, 0, 1]], bool)
# A season's amplitude, the lengthscale of its shape, and how long that shape lasts.
_SEASON, _SEASON_SPREAD = np.transpose([(0.15, 1.5), (0.6, 1.0), (20.0, 1.5)])
_RATE, _RATE_SPREAD, _BEND_SPREAD = 0.1, 0.25, 0.2
# Matérn ½ has no derivative. Matérn 3/2 at these scales, in these shares, stands in for it.
_SCALES, _SHARES = (1.2, 0.25, 0.05), (0.7, 0.25, 0.05)


class SeriesFamily(Family):
    """The seasons, the rough term and the slope of the line grow with the level of the series.

    That models multiplicative growth without taking log y. The effects of other columns grow too.
    """

    trend: Any
    growth: Any  # The rate of `Growth`, and what the line bends beyond what that implies.
    seasons: Any  # A row for each: the numbers of `_SEASON`, and a shift of its period.
    periods: Any  # A row for each: the period as proposed, and the deviation of its logarithm.
    step: Any  # Its place and its width, or `None`.
    knots: Any
    level: Any
    slope: Any
    column: int = eqx.field(static=True)
    is_smooth: bool = eqx.field(static=True)  # Whether a derivative must have a variance.
    month: Any = None  # The amplitude of the days of the month, and the fields of `MonthDay`.
    effects: Any = None  # A family on all columns, and the variance that it is relative to.
    is_markov: ClassVar[bool] = False

    @property
    def most_seasons(self) -> int:
        return 3

    @classmethod
    def starts(
        cls, X: np.ndarray, y: np.ndarray, column: int, *, is_smooth: bool
    ) -> list["SeriesFamily"]:
        knots = np.linspace(X[:, column].min(), X[:, column].max(), 7)[1:-1]
        level = level_coefficients(X[:, column], y.mean(axis=1), knots, None, np.zeros(0))
        no_seasons = standard(np.zeros((0, 4))), fixed(np.zeros((0, 2)))
        known = map(fixed, (knots, level, np.mean(X[:, [column]] * y)))
        rest: Any = standard(np.zeros(2)), *no_seasons, None, *known, column, is_smooth
        trends = np.outer(np.log(FIRST_LENGTHS), _IS_LENGTH / _TREND_SPREAD)
        return [cls(standard(trend), *rest) for trend in trends]

    def with_season(self, period: float, spread: float, amplitude: float) -> "SeriesFamily":
        start = [math.log(amplitude / _SEASON[0]) / _SEASON_SPREAD[0], 0, 0, 0]
        seasons = np.vstack([self.seasons, start])
        periods = np.vstack([self.periods, [period, spread]])
        # The other terms may have shrunk their lengthscales to follow this season.
        trend = self._lengthened(_IS_LENGTH)
        return replace(self, seasons=standard(seasons), periods=fixed(periods), trend=trend)

    def stiffened(self) -> "SeriesFamily":
        """With smooth terms too slow to follow a season, so that one shows in the residuals."""
        return replace(self, trend=self._lengthened(_IS_SMOOTH))

    def _lengthened(self, which: np.ndarray) -> Any:
        """The trend, with these lengths at most one deviation of their prior below its median."""
        return standard(np.maximum(self.trend, np.where(which, -1, -np.inf)))

    def with_step(self, step: tuple[float, float]) -> "SeriesFamily":
        return replace(self, step=fixed(step))

    def with_month(self, amplitude: float, unit: float, origin: Any) -> "SeriesFamily":
        start = math.log(amplitude / _SEASON[0]) / _SEASON_SPREAD[0]
        return replace(self, month=(standard(start), fixed(unit), fixed(origin)))

    def with_effects(self, table: Family, noise: float) -> "SeriesFamily":
        """They can explain what has so far been rough detail, or noise."""
        return replace(self, effects=(table, fixed(noise + float(self._trend()[3]))))

    def with_level_of(self, X: np.ndarray, y: np.ndarray) -> "SeriesFamily":
        """With the level found anew, as it must be for each new season or step."""
        step = None if self.step is None else np.asarray(self.step)
        known = np.asarray(self.knots), step, np.asarray(self.periods)[:, 0]
        return replace(
            self, level=fixed(level_coefficients(X[:, self.column], y.mean(axis=1), *known))
        )

    def plain(self, units: Units) -> Kernel:
        xp = array_module(self)
        (centre, (unit,)), variance = units.of_columns((self.column,)), units.variance
        of_column = lambda k: Columns(k, (self.column,), units.labels, fixed(centre))
        line, swing, swing_length, rough, rough_length, smooth, smooth_length = self._trend()
        rate = _RATE + _RATE_SPREAD * self.growth[0]
        curve = Line(Parameter(rate * self.slope + _BEND_SPREAD * self.growth[1]), fixed(unit))
        steady = [variance * constant(), variance * line * of_column(modulate(constant(), curve))]
        steady.append(variance * swing * of_column(matern(2.5, unit * swing_length)))
        if self.is_smooth:
            steady.append(variance * smooth * of_column(gaussian(unit * smooth_length)))

        step = None
        if self.step is not None:
            step = Step(*(fixed(unit * v) for v in xp.asarray(self.step, float)))
            steady.append(variance * of_column(modulate(constant(), step)))
        growth = Growth(Parameter(rate), fixed(unit), fixed(self.knots), fixed(self.level), step)
        grown = lambda amplitude, k: variance * amplitude * of_column(modulate(k, growth))

        terms = [*steady, grown(rough, self._rough(unit * rough_length))]
        for period, amplitude, shape, life in self._seasons():
            wave = periodic(unit * period, shape)
            terms.append(grown(amplitude, wave * self._slow(unit * life)))
        if self.month is not None:
            size, day, origin = self.month
            days = of_column(from_features(MonthDay(fixed(unit * day), fixed(origin))))
            terms.append(grown(log_normal(_SEASON[0], _SEASON_SPREAD[0], size), constant()) * days)
        if self.effects is not None:
            table, share = self.effects
            terms.append(grown(share, constant()) * table.plain(units._replace(variance=1.0)))
        return sum(terms[1:], terms[0])

    def _trend(self) -> Any:
        xp = array_module(self)
        return log_normal(_TREND, _TREND_SPREAD, xp.asarray(self.trend, float))

    def _seasons(self) -> Iterator[tuple[Any, ...]]:
        """The period of each, and the numbers of `_SEASON`."""
        xp = array_module(self)
        seasons, periods = xp.asarray(self.seasons, float), xp.asarray(self.periods, float)
        for numbers, (period, spread) in zip(seasons, periods, strict=True):
            shifted = period * xp.exp(spread * numbers[3])
            yield shifted, *log_normal(_SEASON, _SEASON_SPREAD, numbers[:3])

    def _rough(self, length: Any) -> Kernel:
        if not self.is_smooth:
            return matern(0.5, length)
        terms = [
            share * matern(1.5, scale * length)
            for scale, share in zip(_SCALES, _SHARES, strict=True)
        ]
        return sum(terms[1:], terms[0])

    def _slow(self, length: Any) -> Kernel:
        return matern(1.5, length / 4) if self.is_smooth else matern(0.5, length)


class MarkovFamily(SeriesFamily):
    """The part of it that `StateSpace` takes: no line, growth or step, and few harmonics."""

    is_markov: ClassVar[bool] = True

    @property
    def most_seasons(self) -> int:
        return 2 if self.is_smooth else 3  # They must fit in its 32 states.

    def plain(self, units: Units) -> Kernel:
        xp, (centre, (unit,)) = array_module(self), units.of_columns((self.column,))
        _, swing, swing_length, rough, rough_length, *_ = self._trend()
        order = 1.5 if self.is_smooth else 0.5
        k = (
            constant()
            + swing * matern(2.5, unit * swing_length)
            + rough * matern(order, unit * rough_length)
        )
        for period, amplitude, shape, life in self._seasons():
            harmonics = np.arange(3 if self.is_smooth else 4)
            shares = amplitude * xp.exp(-harmonics * shape)
            waves = [shares[h] * cosine((h + 1) / (unit * period)) for h in harmonics]
            k += sum(waves[1:], waves[0]) * self._slow(unit * life)
        return Columns(units.variance * k, (self.column,), units.labels, fixed(centre))
