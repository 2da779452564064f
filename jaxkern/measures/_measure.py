"""A measure with finitely many nodes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers, as_points
from jaxkern._points.precision import cast, warn_of_lost_digits, working_dtype
from jaxkern._points.sets import Points, count
from jaxkern._runtime.tracing import is_concrete


class Measure(eqx.Module):
    """The rule ∫ f dμ = Σᵢ weights[i] f(nodes[i]), for n points of any kind and n weights.

    >>> simpson = jk.measures.Measure([0.0, 3.0, 6.0], [1, 4, 1])
    >>> float(simpson.weights @ simpson.nodes**2)
    72.0
    """

    nodes: Points
    weights: Float[Array, " n"]

    def __init__(self, nodes: Any, weights: Any):
        nodes, weights = as_points(nodes, "nodes"), as_numbers(weights, "weights")
        if weights.shape != (count(nodes),):
            raise InputError(
                f"There are {count(nodes)} nodes, but the weights have shape {weights.shape}. "
                "Give one weight for each node."
            )
        dtype = working_dtype(nodes, weights)
        warn_of_lost_digits(nodes, dtype, "nodes")
        self.nodes = jax.tree.map(jnp.asarray, cast(nodes, dtype))
        self.weights = jnp.asarray(weights, dtype)


def empirical(X: Any) -> Measure:
    """The probability measure with the weight 1/n at each of the n points of `X`.

    >>> jk.measures.empirical([3.0, 5.0]).weights.tolist()
    [0.5, 0.5]
    """
    nodes = as_points(X)
    return Measure(nodes, np.full(count(nodes), 1 / count(nodes)))


def require_positive_measure(measure: Any) -> Measure:
    if not isinstance(measure, Measure):
        raise InputError(
            f"measure must be one from jk.measures, but is a {type(measure).__name__}. For a set "
            "of points, pass jk.measures.empirical(X)."
        )
    if is_concrete(measure.weights):
        weights = np.asarray(measure.weights)
        if weights.min() < 0 or not weights.any():
            raise InputError(
                "The weights of the measure must be non-negative and not all 0, but the least is "
                f"{weights.min():g}. Use a rule with positive weights, such as those of Gauss."
            )
    return measure
