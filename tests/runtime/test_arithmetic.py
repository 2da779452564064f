import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jaxkern as jk
from jaxkern._runtime import arithmetic

ANY_ORDER = jk.matern(jk.positive(1.7))
KERNELS = [
    jk.gaussian() + jk.rational_quadratic() + jk.laplace() * jk.periodic(),
    jk.matern(1.5),
    ANY_ORDER,
    jk.normalize(jk.exp(jk.linear()) + jk.polynomial(2)) + jk.exp(jk.cosine()),
    jk.select(jk.sobolev(2, interval=(-9, 9)), 0),
    jk.manifolds.sphere(1.5, terms=9) + jk.manifolds.torus(1.5, terms=4),
]


@pytest.mark.parametrize("k", KERNELS, ids=range(len(KERNELS)))
def test_a_tpu_gets_accurate_exponentials_and_logarithms(k, x64_off):
    # JAX's lgamma and arccosh take no accuracy. Here they only give a constant, and place nodes.
    names = "exponential" if k is ANY_ORDER else "exponential|log"
    k = jax.tree.map(lambda leaf: leaf.astype("f"), k)
    gradient = jax.value_and_grad(lambda k, X: jnp.sum(jk.gram(k, X)))
    text = jax.export.export(jax.jit(gradient), platforms=["tpu"])(
        k, jnp.ones((5, 3))
    ).mlir_module()
    # The one number of a parameter is exempt: an error in it leaves the kernel a kernel.
    steps = re.findall(rf"stablehlo\.(?:{names})\w* .*tensor<\d.*", text)
    assert steps and all("HIGHEST" in step for step in steps)


def test_softmax_and_logsumexp_are_those_of_scipy():
    logs = np.array([[-np.inf, 1e3, 999.0], [-2.0, 0.0, 3.0]])
    for name in "softmax", "logsumexp":
        ours, theirs = getattr(arithmetic, name), getattr(scipy.special, name)
        np.testing.assert_allclose(ours(jnp.asarray(logs), 1), theirs(logs, 1), rtol=1e-14)
