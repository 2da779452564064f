"""Gauss rules on boxes and for normal distributions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers, whole_number
from jaxkern._points.precision import is_floating, working_dtype
from jaxkern._runtime.tracing import is_concrete
from jaxkern.measures._measure import Measure

_MOST_NODES = 2**24  # A grid grows as count**d, and this many nodes take gigabytes to build.


def lebesgue(low: Any, high: Any, count: Any) -> Measure:
    """Length, area or volume on the box from `low` to `high`, by the Gauss-Legendre rule.

    Numbers give nodes of shape `(count,)`, and d bounds give `(count**d, d)`. `count` may also be
    one for each axis. The rule is exact for polynomials of degree below 2 `count` in each variable.

    >>> rule = jk.measures.lebesgue(0.0, 3.0, 2)
    >>> round(float(rule.weights @ rule.nodes**2), 4)
    9.0
    """
    return _on_box(low, high, count, is_probability=False)


def uniform(low: Any, high: Any, count: Any) -> Measure:
    """The uniform distribution on a box: `lebesgue`, with weights that sum to 1.

    >>> jk.measures.uniform([0, 0], [1, 2], 4).nodes.shape
    (16, 2)
    """
    return _on_box(low, high, count, is_probability=True)


def normal(mean: Any, std: Any, count: Any) -> Measure:
    """The normal distribution with independent axes, by the Gauss-Hermite rule.

    `mean` and `std` are numbers, or one for each axis. Shapes are as for `lebesgue`.

    >>> rule = jk.measures.normal(0.0, 2.0, 3)
    >>> round(float(rule.weights @ rule.nodes**2), 4)
    4.0
    """
    centre, spread, dtype = _per_axis(mean=mean, std=std)
    if is_concrete(spread) and not np.all(spread > 0):
        raise InputError(f"std must be positive, but is {spread}.")
    return _product_rule(special.roots_hermitenorm, centre, spread, count, 1.0, dtype)


def _on_box(low: Any, high: Any, count: Any, *, is_probability: bool) -> Measure:
    low, high, dtype = _per_axis(low=low, high=high)
    if is_concrete((low, high)) and not np.all(low < high):
        raise InputError(f"low must be below high on every axis, but they are {low} and {high}.")
    mass = 1.0 if is_probability else (high - low).prod()
    return _product_rule(
        special.roots_legendre, (low + high) / 2, (high - low) / 2, count, mass, dtype
    )


def _per_axis(**given: Any) -> tuple[Any, Any, np.dtype]:
    """Two arguments in one shape, on the host unless traced, and their working dtype."""
    first, second = (as_numbers(value, name) for name, value in given.items())
    shapes = {first.shape, second.shape} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 or shape == (0,) for shape in shapes):
        raise InputError(
            f"{' and '.join(given)} must each be a number or one for each axis, but have shapes "
            f"{first.shape} and {second.shape}."
        )
    dtype = working_dtype([value for value in given.values() if is_floating(value)])
    xp, wide = (np, np.dtype(float)) if is_concrete((first, second)) else (jnp, dtype)
    first, second = xp.broadcast_arrays(xp.asarray(first, wide), xp.asarray(second, wide))
    return first, second, dtype


def _product_rule(
    rule: Callable[[int], Any], centre: Any, spread: Any, count: Any, mass: Any, dtype: np.dtype
) -> Measure:
    axes = [rule(size) for size in _counts(count, centre.size)]
    grid = np.stack(np.meshgrid(*(nodes for nodes, _ in axes), indexing="ij"), axis=-1)
    grid = grid.reshape(-1, *centre.shape).astype(centre.dtype)
    probabilities = functools.reduce(np.kron, (weights / weights.sum() for _, weights in axes))
    nodes = centre[None] + spread[None] * grid
    # Left wide where JAX has no float64, so that `Measure` can warn of lost digits.
    nodes = nodes if dtype == jnp.result_type(float) else nodes.astype(dtype)
    return Measure(nodes, mass * probabilities.astype(centre.dtype))


def _counts(count: Any, axes: int) -> list[int]:
    given = np.ravel(count).tolist() * (1 if np.ndim(count) else axes)
    if len(given) != axes:
        raise InputError(f"count must be one whole number, or {axes} of them, but is {count!r}.")
    counts = [whole_number(size, "count", 1) for size in given]
    if (total := math.prod(counts)) > _MOST_NODES:
        raise InputError(
            f"A rule on {axes} axes with a count of {count} has {total:,} nodes, and the limit is "
            f"{_MOST_NODES:,}. Lower the count, or pass a sample to jk.measures.empirical."
        )
    return counts
