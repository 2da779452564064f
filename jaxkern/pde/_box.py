"""Evenly spread points in a box and on its boundary."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers, whole_number


def box(
    low: Any, high: Any, inside: int, edge: int
) -> tuple[Float[np.ndarray, "inside ..."], Float[np.ndarray, "edge ..."]]:
    """Evenly spread points for an equation on a box: a set within it, and a set on its boundary.

    `inside` is the number of the first, which are Halton points, and `edge` that of the second. The
    faces share the `edge` points by their areas. An interval has at most its two ends. If `low` and
    `high` are both numbers, so is each point.

    >>> within, boundary = jk.pde.box([0, 0], [1, 2], 100, 30)
    >>> within.shape, boundary.shape
    ((100, 2), (30, 2))
    """
    low, high = (np.asarray(as_numbers(*end), float) for end in ((low, "low"), (high, "high")))
    is_matched = low.shape == high.shape or not (low.ndim and high.ndim)
    if max(low.ndim, high.ndim) > 1 or not is_matched or not np.all(low < high):
        raise InputError(f"box needs low < high on every axis, but they are {low} and {high}.")
    sides = np.atleast_1d(high - low)
    within = _halton(whole_number(inside, "inside"), len(sides))
    boundary = _boundary(whole_number(edge, "edge"), sides)
    # In this form a face lies exactly at low or high, so that == finds it.
    place = lambda unit: ((1 - unit) * low + unit * high).reshape(-1, *(high - low).shape)
    return place(within), place(boundary)


def _halton(number: int, dimension: int) -> np.ndarray:
    sequence = scipy.stats.qmc.Halton(dimension, scramble=False)
    return sequence.random(number + 1)[1:]  # The first is a corner.


def _boundary(number: int, sides: np.ndarray) -> np.ndarray:
    """Points on the boundary of the unit cube."""
    if len(sides) == 1:
        return np.array([[0.0], [1.0]])[:number]
    areas = np.repeat(1 / sides, 2)
    counts = np.diff(np.round(number * np.cumsum(areas) / areas.sum()).astype(int), prepend=0)
    faces = []
    for face, count in enumerate(counts):
        axis, end = divmod(face, 2)
        if len(sides) == 2:  # Evenly spaced, and each side starts at a different corner.
            steps = np.arange(count)[:, None]
            spread = (steps if axis == end else count - steps) / max(count, 1)
        else:
            spread = _halton(count, len(sides) - 1)
        faces.append(np.insert(spread, axis, end, axis=1))
    return np.concatenate(faces)
