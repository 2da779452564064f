"""Matrix kernels, and kernels that are averaged over a group."""

import jax
import jax.numpy as jnp

import jaxkern as jk
from jaxkern.outputs import coregional, curl_free, divergence_free, independent, transform
from tests.contract.vectors import line, vectors


def with_slope(u, x):
    return jnp.array([u(x), jax.grad(u)(x)])


def mixed():
    parts = independent(jk.linear(), jk.gaussian()) * jk.laplace()
    return coregional(jk.gaussian(0.8), 2) + 0.5 * jk.modulate(parts, jnp.cos)


# fmt: off
CASES = {
    "invariant": lambda: (jk.invariant(jk.gaussian(0.8), [jnp.asarray, jnp.flip]), vectors()),
    "coregional": lambda: (mixed(), line()),
    "fields": lambda: (curl_free(jk.matern(2.5)) + divergence_free(jk.gaussian()), vectors(2)),
    "transform": lambda: (transform(jk.gaussian(0.8), with_slope), line()),
}
# fmt: on
