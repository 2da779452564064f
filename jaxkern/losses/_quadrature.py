"""Trapezoid rules for the noise of observations. On smooth bumps they converge geometrically."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

_DEPTH = 30.0  # The nodes reach to where a density is e⁻³⁰ of its peak.


def normal_rule(dtype: np.dtype) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Nodes and log weights for the standard normal distribution."""
    nodes = np.linspace(-10, 10, 81)
    return _as_rule(nodes, -(nodes**2) / 2, dtype)


def logistic_rule(dtype: np.dtype) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Nodes and log weights for the standard logistic distribution."""
    nodes = np.linspace(-40, 40, 161)
    return _as_rule(nodes, -np.logaddexp(0, nodes) - np.logaddexp(0, -nodes), dtype)


def log_gamma_rule(shape: Array, shift: Any = 0.0, count: int = 192) -> tuple[Array, Array]:
    """Nodes and log weights for log g, where g has a gamma distribution of mean 1.

    The nodes reach `shift` further to the left, for an integrand whose mass lies there.
    """
    reach = _DEPTH / shape
    low, high = -reach - jnp.sqrt(2 * reach) - shift, jnp.log1p(reach + jnp.sqrt(2 * reach))
    nodes = low + (high - low) * jnp.linspace(0, 1, count, dtype=shape.dtype)
    log_density = shape * (nodes - jnp.expm1(nodes)) + jnp.log(shape) - stirling_rest(shape)
    return nodes, log_density + jnp.log((high - low) / (count - 1))


def stirling_rest(n: Array) -> Array:
    """log n! − n log n + n, without the cancellation of those terms at a large n."""
    is_large = n > 30
    small, large = jnp.where(is_large, 1, n), jnp.where(is_large, n, 100)
    direct = gammaln(small + 1) - small * jnp.log(jnp.where(small > 0, small, 1)) + small
    u = 1 / large**2
    series = (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u / 1680))) / large
    return jnp.where(is_large, jnp.log(2 * math.pi * large) / 2 + series, direct)


def _as_rule(nodes: np.ndarray, log_density: np.ndarray, dtype: np.dtype) -> tuple[Array, Array]:
    log_weights = log_density - np.logaddexp.reduce(log_density)
    return jnp.asarray(nodes, dtype), jnp.asarray(log_weights, dtype)
