"""The priors that the parameters of a tree carry."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxkern._parameters.parameter import Parameter, is_parameter


def with_priors(tree: PyTree) -> list[Parameter]:
    """The free parameters of `tree` that have a prior."""
    nodes = jax.tree.leaves(tree, is_leaf=is_parameter)
    return [node for node in nodes if is_parameter(node) and node.prior and not node.frozen]


def log_prior(tree: PyTree, *, raw: bool = False) -> Float[Array, ""]:
    """The sum of the log priors of the free parameters in a kernel, or in any tree of them.

    With `raw=True` it is the density of the leaves as they are stored, which a sampler moves.
    A parameter with no prior adds nothing.

    >>> k = jk.gaussian(jk.positive(2.0, prior=jk.priors.gamma(1.0, 1.0)))
    >>> round(float(jk.log_prior(k)), 4), round(float(jk.log_prior(k, raw=True)), 4)
    (-2.0, -1.3069)
    """
    total = jnp.asarray(0.0)
    for parameter in with_priors(tree):
        assert parameter.prior is not None
        total += parameter.prior.log_density(parameter.value)
        total += jnp.sum(_log_jacobian(parameter)) if raw else 0
    return total


def _log_jacobian(parameter: Parameter) -> Array:
    raw, low, high = parameter.raw, parameter.low, parameter.high
    match math.isfinite(low), math.isfinite(high):
        case True, True:
            return math.log(high - low) + jax.nn.log_sigmoid(raw) + jax.nn.log_sigmoid(-raw)
        case True, False:
            return raw
        case False, True:
            return -raw
    return jnp.zeros_like(raw)
