"""Seasons and steps that a series may have, judged by what they would add to its likelihood.

With P the inverse of the present covariance, features Φ whose weights have variances Λ gain
½ bᵀ(ΦᵀPΦ + Λ⁻¹)⁻¹b − ½ log det(I + Λ ΦᵀPΦ), where b = ΦᵀPy.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

_OVERSAMPLING, _MOST_FREQUENCIES, _BLOCK = 4, 2**14, 1024
_PEAKS, _MULTIPLES = 4, (1, 2, 3, 4)  # A peak may be a harmonic of the season.
_HARMONICS = np.arange(1, 7)
_AMPLITUDES = np.logspace(-5, 0.5, 12)
_FEWEST_CYCLES = 2.0
_SAMPLES_PER_CYCLE = 4, 7, 12, 24  # Quarters, weekdays, months and hours.
_FEWEST_ROWS_PAST_STEP = 4


def are_even(gaps: np.ndarray) -> bool:
    """Whether they are about equal, as the lengths of months are, but for a few."""
    return bool(np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) > 0.9)


class Season(NamedTuple):
    gain: float  # Less `cost`.
    cost: float  # What the best of so many periods would gain on noise alone.
    period: float
    spread: float  # The deviation of the logarithm of the period; 0 if that is known.
    amplitude: float


class Residuals:
    """A series, whitened by the covariance that it is fitted with so far."""

    def __init__(self, z: np.ndarray, y: np.ndarray, covariance: np.ndarray):
        order = np.argsort(z, kind="stable")
        root = np.linalg.cholesky(covariance[np.ix_(order, order)])
        self.z = z[order]
        self.whitening = scipy.linalg.solve_triangular(root, np.eye(len(z)), lower=True)
        self.white, self.span = self.whitening @ y[order], float(np.ptp(z))
        self.gaps = np.diff(np.unique(z))

    def best_season(self, calendar: list[float], taken: list[float]) -> Season | None:
        """Among the periods of the `calendar`, of the spacing, and of the periodogram's peaks."""
        spacing = float(np.median(self.gaps))
        is_even = are_even(self.gaps)
        if is_even and not calendar:
            spacing = self.span / np.sum(np.round(self.gaps / spacing))
            calendar = [samples * spacing for samples in _SAMPLES_PER_CYCLE]
        # Uneven rows show periods far shorter than their usual gap.
        shortest = 2 * (spacing if is_even else float(np.quantile(self.gaps, 0.1)))
        cost = math.log(min(self.span / shortest, _MOST_FREQUENCIES) + 1) + 3
        options = [(period, 0.0) for period in calendar]
        is_new = lambda period: all(abs(1 / period - 1 / other) * self.span > 1 for other in taken)
        for peak in self._peaks(shortest):  # No multiple of a season may pass for another.
            multiples = [m / peak for m in _MULTIPLES]
            options += [(p, cost) for p in multiples if all(is_new(p / m) for m in _MULTIPLES)]
        found = [
            self._season(period, cost)
            for period, cost in options
            if shortest < period < self.span / _FEWEST_CYCLES and is_new(period)
        ]
        return max(found, default=None)

    def best_step(self) -> tuple[float, tuple[float, float]]:
        """The gain of the best step of variance 1 over that on noise; its place and its width."""
        steps = np.cumsum(self.whitening[:, ::-1], axis=1)[:, ::-1][:, 1:]
        information, outputs = 1 + np.sum(steps**2, axis=0), self.white.shape[1]
        fitted = np.sum((steps.T @ self.white) ** 2, axis=1)
        gains = fitted / information - outputs * np.log(information)
        gaps, before = np.diff(self.z), np.arange(1, len(self.z))
        is_inside = np.minimum(before, len(self.z) - before) >= _FEWEST_ROWS_PAST_STEP
        best = np.argmax(gains := np.where(is_inside & (gaps > 0), gains / 2, -np.inf))
        return gains[best] - math.log(len(self.z)), (self.z[best] + gaps[best] / 2, gaps[best] / 4)

    def _peaks(self, shortest: float) -> np.ndarray:
        """The frequencies at the highest peaks of the generalised periodogram."""
        cycles = np.arange(_FEWEST_CYCLES, self.span / shortest, 1 / _OVERSAMPLING)
        cycles = cycles[:_MOST_FREQUENCIES]
        if len(cycles) < 3:
            return np.zeros(0)
        blocks = np.array_split(cycles / self.span, math.ceil(len(cycles) / _BLOCK))
        power = np.concatenate(list(map(self._power, blocks)))
        peaks = scipy.signal.find_peaks(power)[0]
        peaks = peaks[np.argsort(-power[peaks])[:_PEAKS]]
        finer = (cycles[peaks, None] + np.linspace(-1, 1, 17) / _OVERSAMPLING) / self.span
        return np.array([near[np.argmax(self._power(near))] for near in finer])

    def _power(self, frequencies: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * np.outer(self.z, frequencies)
        whitening = self.whitening.astype(np.float32)
        waves = [whitening @ wave(angles).astype(np.float32) for wave in (np.cos, np.sin)]
        fitted = sum(np.sum((wave.T @ self.white) ** 2, axis=1) for wave in waves)
        return fitted / np.sum(np.square(waves), axis=(0, 1))

    def _season(self, period: float, cost: float) -> Season:
        angles = 2 * np.pi * np.outer(self.z, _HARMONICS) / period
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        # Each is a decay of the variance, from one harmonic to the next.
        shares = ((1 - decay) * decay ** (_HARMONICS - 1) for decay in (0.1, 0.6))
        gain, amplitude = max(self.gain(waves * np.tile(np.sqrt(own), 2)) for own in shares)
        return Season(gain - cost, cost, period, period / self.span / 4 if cost else 0.0, amplitude)

    def gain(self, features: np.ndarray) -> tuple[float, float]:
        """That of features of the sorted rows, and the variance of their weights that gives it."""
        white = self.whitening @ features
        values, vectors = np.linalg.eigh(white.T @ white)
        squares = np.sum((vectors.T @ white.T @ self.white) ** 2, axis=1)
        grown = 1 + np.outer(_AMPLITUDES, np.maximum(values, 0))
        terms = _AMPLITUDES[:, None] * squares / grown - self.white.shape[1] * np.log(grown)
        gains = np.sum(terms, axis=1) / 2
        return gains.max(), _AMPLITUDES[gains.argmax()]
