"""The kernels of neural networks, and a user's profile."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxkern as jk
from jaxkern import neural as nn
from tests.contract.vectors import vectors


def powered(r2, power):
    return jnp.exp(-(jnp.sqrt(r2) ** power))


def residual():
    return nn.ntk(nn.dense(1.4, 0.3), nn.residual(nn.relu(), nn.dense()))


def pooled():
    return nn.nngp(nn.conv(3, 1.2, 0.1), nn.pool(2), nn.erf(), nn.global_pool(), nn.flatten())


def network():
    return eqx.nn.MLP(3, "scalar", 2, 1, activation=jnp.tanh, key=jax.random.key(0))


CASES = {
    "ntk": lambda: (residual(), vectors()),
    "nngp": lambda: (pooled(), vectors(8).reshape(6, 4, 2)),
    "tangent": lambda: (nn.tangent(network()), vectors()),
    "radial": lambda: (jk.radial(powered, [0.7, 1, 2], power=jk.bounded(1.2, 0, 2)), vectors()),
}
