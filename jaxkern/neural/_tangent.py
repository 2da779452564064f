"""The tangent kernel of a finite network."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxkern._catalogue.featured import Featured, Features, real_vector
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.printing import call, show
from jaxkern._parameters.user_functions import (
    call_on_points,
    hold_function,
    is_flax_state,
    one_number,
)
from jaxkern._points.precision import is_floating
from jaxkern._points.sets import Point


class Tangent(Featured):
    """The features are the gradient of the network's output in its weights."""

    network: Any

    def __check_init__(self) -> None:
        if not jax.tree.leaves(_weights_and_rest(self.network)[0]):
            raise InputError(
                f"The network {show(self.network)} shows no weights to differentiate. Pass a "
                "module, or jax.tree_util.Partial(apply, weights) for a function apply(weights, x)."
            )

    def feature_function(self, dtype: np.dtype) -> Features:
        weights, rest = _weights_and_rest(self.network)

        def output(weights: PyTree, x: Point) -> Array:
            value = call_on_points(eqx.combine(weights, rest, is_leaf=is_flax_state), dtype, x)
            return one_number(value, dtype, "The network of a tangent kernel")

        return lambda x: real_vector(jax.grad(output)(weights, x), dtype)

    def __repr__(self) -> str:
        return call("tangent", self.network)


def _weights_and_rest(network: PyTree) -> tuple[PyTree, PyTree]:
    return eqx.partition(network, is_floating, is_leaf=is_flax_state)


def tangent(network: Callable[[Point], Any]) -> Kernel:
    """The empirical tangent kernel ∇f(x)·∇f(y) of a network f with one output.

    The gradients are in its floating arrays, or in the `Param`s of a Flax NNX module. A Python
    float is no weight. Give a plain function as `jax.tree_util.Partial(apply, weights)`. If the
    gradients at all the points would take much memory, they are computed a few at a time.

    >>> line = jax.tree_util.Partial(lambda w, x: w[0] + w[1] * x, jnp.ones(2))
    >>> float(jk.neural.tangent(line)(2.0, 3.0))
    7.0
    """
    return Tangent(hold_function(network, "network"))
