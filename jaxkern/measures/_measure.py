"""A measure with finitely many nodes."""

import copy
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers, as_points
from jaxkern._points.frames import ColumnNames, column_names, match_columns
from jaxkern._points.precision import cast, owned, warn_of_lost_digits, working_dtype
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
    columns: ColumnNames = eqx.field(static=True, default=())  # Empty unless a frame gave names.

    def __init__(self, nodes: Any, weights: Any):
        self.columns = names if any(names := column_names(nodes)) else ()
        nodes, weights = as_points(nodes, "nodes"), as_numbers(weights, "weights")
        if weights.shape != (count(nodes),):
            raise InputError(
                f"There are {count(nodes)} nodes, but the weights have shape {weights.shape}. "
                "Give one weight for each node."
            )
        dtype = working_dtype(nodes, weights)
        warn_of_lost_digits(nodes, dtype, "nodes")
        self.nodes = owned(cast(nodes, dtype))
        self.weights = owned(weights.astype(dtype))

    def matched_to(self, columns: ColumnNames) -> "Measure":
        """This measure with its nodes in the order of these columns."""
        if not self.columns or not any(columns):
            return self
        matched = copy.copy(self)
        nodes = match_columns(self.nodes, self.columns, columns, "The measure")
        vars(matched).update(nodes=nodes, columns=columns)
        return matched


def empirical(X: Any) -> Measure:
    """The probability measure with the weight 1/n at each of the n points of `X`.

    >>> jk.measures.empirical([3.0, 5.0]).weights.tolist()
    [0.5, 0.5]
    """
    n = count(as_points(X))
    return Measure(X, np.full(n, 1 / n))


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
