"""Trapezoid rules for the noise of observations. On smooth bumps they converge geometrically."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import gammaln, ndtr
from jaxtyping import Array, Float

_DEPTH = 30.0  # The nodes reach to where a density is e⁻³⁰ of its peak.
_RATIO_NODES, _GAMMA_NODES = 513, 384
_MOST_ROWS_FINELY_BLURRED = 2**14


def normal_rule(dtype: np.dtype) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Nodes and log weights for the standard normal distribution."""
    nodes = np.linspace(-10, 10, 81)
    return _as_rule(nodes, -(nodes**2) / 2, dtype)


def logistic_rule(dtype: np.dtype) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Nodes and log weights for the standard logistic distribution."""
    nodes = np.linspace(-40, 40, 161)
    return _as_rule(nodes, -np.logaddexp(0, nodes) - np.logaddexp(0, -nodes), dtype)


def blurring_rule(
    shape: tuple[int, ...], dtype: np.dtype, *, is_joint: bool
) -> tuple[Float[Array, "nodes #q"], Float[Array, " nodes"]]:
    """Nodes and weights for the normal noise on a table of f: the same in each output, or joint.

    Many rows get fewer, since each step of Newton's method pays for them in every row.
    """
    is_large = shape[0] > _MOST_ROWS_FINELY_BLURRED
    if is_joint:
        half = sobol_normal(shape[1], 16 if is_large else 128).T
        half = half / np.sqrt(np.mean(half**2, axis=0, keepdims=True))
        nodes, weights = np.vstack([half, -half]), np.ones(2 * len(half))
    else:
        nodes = (np.linspace(-4.8, 4.8, 17) if is_large else np.linspace(-7, 7, 113))[:, None]
        weights = np.exp(-(nodes[:, 0] ** 2) / 2)
    return jnp.asarray(nodes, dtype), jnp.asarray(weights / weights.sum(), dtype)


@functools.cache
def sobol_normal(dimension: int, count: int) -> Float[np.ndarray, "dimension count"]:
    """Fixed nodes of equal weight for a standard normal vector."""
    uniform = scipy.stats.qmc.Sobol(dimension, scramble=False).random(count)
    return scipy.special.ndtri(uniform + 0.5 / count).T


def log_ratio_deviance(t: Array, a: Any, b: Any) -> Array:
    """How far the log density of log(g/h) is below its peak at t = 0.

    g and h are gamma variables of mean 1, and of the shapes a and b.
    """
    t, least = jnp.where(a > b, -t, t), jnp.where(a > b, b, a)  # So nothing cancels below.
    share, near = least / (a + b), jnp.minimum(t, _DEPTH)
    far = jnp.logaddexp(jnp.log(share) + t, 0)
    return (a + b) * jnp.where(t < _DEPTH, jnp.log1p(share * jnp.expm1(near)), far) - least * t


def beyond_log_ratio(a: Any, b: Any, threshold: Array, deviation: Array, side: Array) -> Array:
    """The chance, to 1e-4, that such a log(g/h) plus normal noise is on this side of a threshold.

    The distribution functions of counts, proportions and gamma variables all have this form.
    """
    width = jnp.sqrt(1 / a + 1 / b)
    unit, reach = jnp.minimum(width, 1), math.sqrt(2 * _DEPTH) * width
    low, high = (jnp.arcsinh((reach + _DEPTH / shape) / unit) for shape in (a, b))
    steps = (low + high) * jnp.linspace(0, 1, _RATIO_NODES, dtype=threshold.dtype) - low
    nodes, spacing = unit * jnp.sinh(steps), unit * jnp.cosh(steps) * (low + high) / _RATIO_NODES
    weights = spacing * jnp.exp(-log_ratio_deviance(nodes, a, b))
    # Noise that is narrower than the nodes' spacing would make the sum a staircase.
    chances = ndtr(side * (nodes - threshold) / jnp.maximum(deviation, 0.7 * spacing))
    return jnp.sum(weights * chances) / jnp.sum(weights)


def log_gamma_rule(shape: Array, shift: Any = 0.0) -> tuple[Array, Array]:
    """Nodes and log weights for log g, where g has a gamma distribution of mean 1.

    The nodes reach `shift` further to the left, for an integrand whose mass lies there.
    """
    reach = _DEPTH / shape
    low, high = -reach - jnp.sqrt(2 * reach) - shift, jnp.log1p(reach + jnp.sqrt(2 * reach))
    nodes = low + (high - low) * jnp.linspace(0, 1, _GAMMA_NODES, dtype=shape.dtype)
    log_density = shape * (nodes - jnp.expm1(nodes)) + jnp.log(shape) - stirling_rest(shape)
    return nodes, log_density + jnp.log((high - low) / (_GAMMA_NODES - 1))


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
