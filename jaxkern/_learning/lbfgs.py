"""L-BFGS driven from Python, with a line search that backs away from a failed solve.

The objective is compiled once, and nothing else is. Library line searches compile it again, and
stall or stop at the NaN that a failed solve gives.
"""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

_MEMORY = 30
_TRIALS = 20
_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's conditions.
_LONGEST_FIRST_TRIAL = 2.0  # In any one raw parameter, so a positive one grows e² times at most.
_QUIET_STEPS = 3
_WORTH_RESUMING = 1e-2  # A relative gain.

Evaluate: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Iterate(NamedTuple):
    position: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


def minimize_along_edge(
    evaluate: Evaluate, start: np.ndarray, tolerance: float, is_suspect: np.ndarray
) -> Iterator[Iterate]:
    """As `minimize`, but if failures stop it, it holds the suspect numbers to slide past them."""
    failures: list[bool] = []

    def watched(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evaluate(position)
        failures.append(not np.isfinite(value))
        return value, np.where(is_suspect & is_holding, 0, gradient)

    is_holding, skipped = False, 0
    while True:
        failures.clear()
        values: list[float] = []
        for current in minimize(watched, start, tolerance):
            if len(values) >= skipped:
                yield current
            values.append(current.value)
        if is_holding and values[0] - values[-1] <= _WORTH_RESUMING * abs(values[-1]):
            return
        if not is_holding and not (any(failures) and is_suspect.any() and current.is_finite):
            return
        start, is_holding, skipped = current.position, not is_holding, 1


def minimize(evaluate: Evaluate, start: np.ndarray, tolerance: float) -> Iterator[Iterate]:
    """The start and then ever better iterates, until the relative gains stay below `tolerance`."""
    current = Iterate(start, *evaluate(start))
    yield current
    pairs: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque(maxlen=_MEMORY)
    quiet = 0
    while quiet < _QUIET_STEPS and current.is_finite and current.gradient.any():
        least_gain = tolerance * abs(current.value)
        found = _line_search(evaluate, current, _direction(current.gradient, pairs), least_gain)
        if found is None:
            if not pairs:
                return
            pairs.clear()  # The curvature may have misled; try straight downhill before stopping.
            continue
        move, change = found.position - current.position, found.gradient - current.gradient
        if move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change):
            pairs.append((move, change))
        quiet = quiet + 1 if current.value - found.value <= least_gain else 0
        current = found
        yield current


def _direction(gradient: np.ndarray, pairs: collections.deque) -> np.ndarray:
    """The two-loop recursion."""
    if not pairs:
        return -gradient / np.linalg.norm(gradient)
    direction, shares = -gradient, []
    for move, change in reversed(pairs):
        shares.append(move @ direction / (move @ change))
        direction = direction - shares[-1] * change
    move, change = pairs[-1]
    direction = direction * (move @ change) / (change @ change)
    for (move, change), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + (share - change @ direction / (move @ change)) * move
    return direction


def _line_search(
    evaluate: Evaluate, start: Iterate, direction: np.ndarray, least_gain: float
) -> Iterate | None:
    """A lower point along `direction`, meeting Wolfe's conditions if one is found in time."""
    slope = start.gradient @ direction
    length = min(1.0, _LONGEST_FIRST_TRIAL / np.abs(direction).max())
    short, long, best = 0.0, np.inf, None
    for _ in range(_TRIALS):
        position = start.position + length * direction
        trial = Iterate(position, *evaluate(position))
        ceiling = (best or start).value + _DECREASE * (length - short) * slope
        if trial.is_finite and trial.value < ceiling:
            if trial.gradient @ direction >= _CURVATURE * slope or long < np.inf:
                return trial
            short, best, length = length, trial, 3 * length
            continue
        if best or -slope * length <= least_gain:
            break
        # The least of the parabola through the two values, kept from shrinking too far.
        excess = trial.value - start.value - slope * length
        share = -slope * length / (2 * excess) if trial.is_finite and excess > 0 else 0.25
        long, length = length, length * float(np.clip(share, 0.1, 0.5))
    return best
