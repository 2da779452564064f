"""The tangent kernel of a finite network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxkern as jk
from jaxkern._catalogue import featured
from jaxkern._runtime.device import Device, imitating
from tests.test_docs import nnx_imports
from tests.truth import close, finite_differences, noisy_table

X, Y = noisy_table(7, 3)
WEIGHTS = tuple(np.random.default_rng(1).normal(size=shape) for shape in [(4, 3), (4,)])


def apply(weights, x):
    return weights[1] @ jnp.tanh(weights[0] @ x)


def by_differences(outputs, weights):
    jacobian = finite_differences(outputs, weights)
    return jacobian.T @ jacobian


def expected():
    return by_differences(lambda w: np.asarray(w[1]) @ np.tanh(np.asarray(w[0]) @ X.T), WEIGHTS)


def test_it_is_the_product_of_the_jacobians():
    k = jk.neural.tangent(Partial(apply, WEIGHTS))
    close(jk.gram(k, X), expected())
    close(jk.gram(jk.fixed(k), X), expected())


def test_gradients_that_are_not_kept_give_the_same(monkeypatch):
    monkeypatch.setattr(featured, "_MOST_NUMBERS_KEPT", 1)
    k = jk.neural.tangent(Partial(apply, WEIGHTS))
    with imitating(Device("cpu", 8000)):  # It has room for the gradients at three points.
        close(jk.gram(k, X, X[:5]), expected()[:, :5])
        close(jk.diagonal(k, X), np.diag(expected()))


@pytest.mark.slow
@pytest.mark.parametrize("job", [jk.gram, jk.diagonal])
def test_memory_is_bounded(job):
    """All the gradients would take 40 GB."""
    k = jk.neural.tangent(eqx.nn.MLP(1000, 1, 1000, 1, key=jax.random.key(0)))
    program = jax.jit(job).lower(k, jax.ShapeDtypeStruct((10_000, 1000), np.float32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e9


@pytest.mark.slow
def test_flax_modules_count_only_their_parameters():
    if not nnx_imports():
        pytest.skip("this Flax cannot import NNX under this JAX")
    from flax import linen, nnx

    rngs = nnx.Rngs(0)
    normalise = nnx.BatchNorm(3, use_running_average=True, epsilon=0.0, rngs=rngs)
    network = nnx.Sequential(normalise, last := nnx.Linear(3, 1, rngs=rngs))
    w = np.asarray(last.kernel[...], float).ravel()
    close(jk.gram(jk.neural.tangent(network), X), X * (1 + w**2) @ X.T + 1 + w @ w, 1e-6)

    module = linen.Dense(1)
    network = Partial(module.apply, module.init(jax.random.key(0), X[0]))
    close(jk.gram(jk.neural.tangent(network), X), X @ X.T + 1)


def test_a_network_needs_weights_and_one_output():
    with pytest.raises(jk.InputError, match=r"no weights .*Partial"):
        jk.neural.tangent(lambda x: apply(WEIGHTS, x))
    with pytest.raises(jk.InputError, match=r"network .* one real number"):
        jk.gram(jk.neural.tangent(Partial(jnp.matmul, WEIGHTS[0])), X)
