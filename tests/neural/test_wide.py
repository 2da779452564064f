"""The derivatives, memory and errors of `nngp` and `ntk`, and their place in the library."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._runtime.device import Device, imitating
from jaxkern.neural import (
    activation,
    conv,
    dense,
    erf,
    flatten,
    global_pool,
    nngp,
    ntk,
    pool,
    relu,
    residual,
)
from tests.contract import CASES, test_contract
from tests.contract.vectors import vectors
from tests.truth import assert_lowers_at_full_precision, close, finite_differences, noisy_table

slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
POOLED = conv(3, 1.4, 0.1), relu(), pool(2), conv(3), relu(), global_pool(), dense()


@pytest.mark.parametrize(
    ("k", "shape"),
    [
        (ntk(dense(1.5), relu(), dense()), (3,)),
        slow(ntk(dense(1.5, 0.2), relu(), dense(), relu(), dense()), (3,)),
        slow(ntk(dense(1.5, 0.2), relu(), dense(), erf(), dense()), (20,)),
        slow(nngp(dense(1.5), relu(), dense()), (20,)),
        slow(ntk(dense(), activation(jax.nn.softplus), dense()), (3,)),
        slow(ntk(dense(), activation(jax.nn.leaky_relu), dense()), (3,)),
        slow(nngp(dense(), activation(jax.nn.relu), dense()), (3,)),
        slow(ntk(*POOLED), (4, 2)),
    ],
    ids=str,
)
def test_gradients_in_the_points(k, shape, rng):
    """A central difference across a kink leaves it out too, once its step is extrapolated to 0."""
    x, z = rng.normal(size=(2, *shape))
    pair = jax.jit(lambda points: k(*points))
    gradient = jax.jit(jax.grad(pair))
    for points in (x, z), (x, x), (x, 2 * x), (x, -x), (0 * x, z), (0 * x, 0 * x):
        near, far = (finite_differences(pair, np.stack(points), step) for step in (1e-4, 2e-4))
        expected = (2 * near - far).reshape(2, *shape)
        np.testing.assert_allclose(gradient(np.stack(points)), expected, rtol=0, atol=2e-6)
    own = finite_differences(lambda x: pair(np.stack([x, x])), x).reshape(shape)
    close(jax.jit(jax.grad(lambda x: jk.diagonal(k, x[None])[0]))(x), own)


@pytest.mark.parametrize("layer", [relu(), erf(), activation(jnp.tanh)], ids=repr)
@pytest.mark.slow
def test_observed_slopes(layer):
    k, x, h = nngp(dense(1.2, 0.5), layer, dense()), np.array([0.0, 0.4, -1.0]), 1e-5
    steps = np.kron(np.eye(3), [-1, 1]) / (2 * h)
    expected = steps @ jk.gram(k, np.add.outer(x, [-h, h]).ravel()) @ steps.T
    close(jk.gram(k, jk.at(x, lambda u, x: jax.grad(u)(x))), expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("fn", [jax.nn.softplus, jax.nn.gelu, jnp.tanh])
def test_second_derivatives_where_the_units_have_no_variance(fn):
    """On a line and without biases, k(x, z) = E φ(xt) φ(zt) for a standard normal t."""
    t, weights = np.polynomial.hermite_e.hermegauss(80)
    exact = lambda x, z: (fn(x * t) * fn(z * t)) @ weights / weights.sum()
    hessian = lambda k: jax.jit(jax.hessian(lambda pair: k(*pair)))
    found, expected = hessian(nngp(dense(), activation(fn))), hessian(exact)
    for pair in np.array([[0, 0.7], [0, 0], [1e-17, 0.7], [1e-7, -1e-9], [1e-3, 0.7]]):
        np.testing.assert_allclose(found(pair), expected(pair), atol=5e-6)


@pytest.mark.slow
@pytest.mark.parametrize("fn", [lambda u: jnp.sin(30 * u), lambda u: jax.nn.relu(u) ** 2])
def test_gradients_at_small_points_under_a_function_that_bends_there(fn, rng, x64_off):
    X, k = 0.01 * rng.normal(size=(4, 3)), nngp(dense(), activation(fn), dense())
    total = jax.jit(lambda a: jk.gram(k, a * jnp.asarray(X)).sum())
    np.testing.assert_allclose(jax.grad(total)(1.0), (total(1.01) - total(0.99)) / 0.02, rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("k", "shape"),
    [
        (ntk(dense(1.4, 0.3), activation(jax.nn.selu), dense()), (3,)),
        (ntk(dense(1.4), relu(), dense(1.0, 0.2), relu(), dense()), (200,)),
        (ntk(conv(3, 1.4, 0.1), relu(), conv(2), relu(), flatten()), (3, 3, 2)),
        (ntk(*POOLED), (4, 2, 20)),
    ],
)
def test_more_networks_keep_the_contract(k, shape, dtype, monkeypatch):
    monkeypatch.setitem(CASES, "network", lambda: (k, vectors(np.prod(shape)).reshape(6, *shape)))
    test_contract.test_contract("network", dtype)


def test_a_kinked_kernel_refuses_slopes():
    with pytest.raises(jk.InputError, match="derivative"):
        jk.gram(ntk(dense(), relu()), jk.at([0.5], lambda u, x: jax.grad(u)(x)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ntk(dense(), relu(), erf()), r"layers\[2\]: erf\(\) needs"),
        (lambda: nngp(relu(), dense()), r"layers\[0\]: relu\(\) needs"),
        (lambda: ntk(conv(3), flatten(), relu()), r"layers\[2\]: relu\(\) needs"),
        (lambda: ntk(dense(), residual(relu(), relu())), r"layers\[1\]: layers\[1\]: relu"),
        (lambda: ntk(dense(), relu(), residual(dense()), relu()), r"layers\[3\]: relu"),
        (lambda: ntk(dense(), residual(dense(), relu())), "residual.* must end with"),
        (lambda: ntk(dense(), residual()), r"residual\(\) must end with"),
        (lambda: ntk(residual(dense())), "residual.* as wide as a point"),
        (lambda: ntk(), "at least one dense or conv"),
        (lambda: ntk(dense(), relu), "must be a layer.* is relu"),
        (lambda: residual([dense()]), "must be a layer"),
        (lambda: conv(0), "size of conv"),
        (lambda: pool(1.5), "size of pool"),
        (lambda: dense(0), "weight_std must be positive"),
        (lambda: dense(1, [1, 2]), "bias_std must be one number"),
        (lambda: activation(3), "must be a function"),
    ],
)
def test_a_network_without_a_limit_is_refused(make, message):
    with pytest.raises(jk.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        ((conv(3), flatten()), (5,), r"conv\(.* gets a vector"),
        ((conv((3, 3)), flatten()), (5, 1), r"conv\(.* gets positions of shape \(5,\)"),
        ((flatten(), conv(3)), (5, 1), r"conv\(.* gets a vector"),
        ((dense(), global_pool()), (5,), r"global_pool\(\) gets a vector"),
        ((conv(3), pool(2), flatten()), (5, 4, 1), r"pool\(size=2\) .* do not divide"),
        ((conv(3), relu()), (5, 1), r"After relu\(\), .* Add flatten"),
        ((dense(), residual(pool(2), dense())), (4, 1), r"residual\(.* adds positions"),
        ((conv(3), global_pool()), (1000, 1000, 1), "One pair of points .* GB"),
        ((dense(), activation(lambda u: jnp.stack([u, u]))), (1,), "must return one real number"),
        slow((dense(50.0), activation(jnp.tanh)), (1,), r"row 0 of X, .* activation\(tanh\)"),
        slow((dense(), activation(jnp.sign)), (1,), r"activation\(sign\) errs"),
    ],
)
def test_points_that_do_not_suit_are_refused(layers, shape, message):
    with pytest.raises(jk.InputError, match=message):
        jk.gram(nngp(*layers), np.ones((2, *shape)))


@pytest.mark.slow
def test_a_kink_away_from_zero_spoils_only_the_tangent_kernel():
    layers, X = (dense(), activation(jax.nn.hard_tanh), dense()), np.array([1.0, 2.0])
    assert jk.check(nngp(*layers), X).ok
    close(nngp(*layers)(1.0, 1.0), 1 - 2 * np.exp(-0.5) / np.sqrt(2 * np.pi), 1e-3)
    with pytest.raises(jk.InputError, match="smooth except at 0"):
        jk.gram(ntk(*layers), X)


def test_points_as_people_hold_them():
    X, layers = np.arange(240, 252, dtype=np.uint8).reshape(3, 2, 2), (dense(2.0, 1.0),)
    rows = X.reshape(3, 4).astype(float)
    close(jk.gram(nngp(flatten(), *layers), X), rows @ rows.T + 1)
    close(jk.gram(nngp(*layers), {"a": X[:, 0], "b": X[:, 1]}), rows @ rows.T + 1)


def temporary_bytes(fn, k, *shape):
    program = jax.jit(fn).lower(k, jax.ShapeDtypeStruct(shape, np.float32)).compile()
    return program.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("images", [30, slow(500), slow(5000)])
def test_pooling_takes_bounded_memory(images):
    """Whole, the moments of 30 such images would take 1.2 GB each."""
    k = 2.0 * ntk(conv(3), relu(), global_pool())
    assert temporary_bytes(jk.gram, k, images, 24, 24, 1) < 4 * images**2 + 2e8


@pytest.mark.slow
@pytest.mark.parametrize("k", [ntk(*POOLED), ntk(conv(3), activation(jnp.tanh), flatten())])
def test_a_gradient_takes_bounded_memory(k):
    gradient = jax.grad(lambda k, X: jnp.sum(jk.gram(k, X) ** 2), (0, 1))
    assert temporary_bytes(gradient, k, 500, 16, 16, 1) < 1e9


@pytest.mark.slow
@pytest.mark.parametrize("device", [Device("cpu", 8e9), Device("gpu", 1e8)], ids=str)
@pytest.mark.parametrize(("rows", "side"), [(20, 16), (50, 8)])
def test_tiles_agree_with_single_pairs(device, rows, side, rng):
    k, X, v = ntk(*POOLED), rng.normal(size=(rows, side, side, 1)), rng.normal(size=rows)
    expected = np.array([[k(x, z) for z in X] for x in X[-3:]])
    with imitating(device):
        close(jk.gram(k, X)[-3:], expected, 1e-12)
        close(jk.matvec(k, X, X, v)[-3:], expected @ v, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("columns", [3, 40])
def test_the_fused_product_of_an_accelerator(columns):
    k, (X, v) = ntk(dense(1.4, 0.1), relu(), dense()), noisy_table(300, columns)
    with imitating(Device("gpu", 4e6)):
        found = jk.matvec(k, X, X, v)
    close(found, jk.gram(k, X) @ v, 1e-12)


@pytest.mark.slow
def test_it_lowers_for_accelerators():
    k = ntk(conv(3), activation(jnp.tanh), global_pool(), dense(), relu())
    assert_lowers_at_full_precision(
        jax.grad(lambda k, X: jk.gram(k, X).sum(), (0, 1)), k, np.ones((3, 4, 20), np.float32)
    )


@pytest.mark.slow
def test_learn_finds_the_deviations_of_a_sampled_function(rng):
    network = lambda *first: nngp(dense(*first), erf(), dense(jk.fixed(1.0)))
    X = rng.normal(size=(400, 4))
    y = np.linalg.cholesky(jk.gram(network(3.0, 1.0), X) + 1e-3 * np.eye(400)) @ rng.normal(
        size=400
    )
    first, _, last = jk.learn(network(1.0, 0.3), X, y).kernel.layers
    np.testing.assert_allclose([first.weight_std, first.bias_std], [3, 1], 0.2)
    assert (last.weight_std, last.bias_std) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "poisson", "student_t", "hinge"])
def test_images_under_a_loss_act_as_their_gram_matrix(loss, rng):
    k, X, y = ntk(*POOLED), rng.normal(size=(12, 4, 4, 1)), 1.0 * (rng.random(12) < 0.5)
    root, loss = np.linalg.cholesky(jk.gram(k, X)), getattr(jk.losses, loss)()
    expected = jk.ridge(jk.linear(), root, y, 0.1, loss=loss).predict(root)
    close(jk.ridge(k, X, y, 0.1, loss=loss).predict(X), expected, 1e-6)


def test_erf_keeps_its_digits_on_unscaled_points():
    X, layers = np.array([[1990, 3], [2000, 4], [2010, 3], [2020, 1.0]]), jk.neural
    C = X @ X.T / 2
    root = np.sqrt(np.outer(1 + 2 * np.diag(C), 1 + 2 * np.diag(C)) - 4 * C**2)
    expected = 2 / np.pi * np.arctan(2 * C / root) + 4 / np.pi * C / root
    found = jk.gram(layers.ntk(layers.dense(), layers.erf(), layers.dense()), X.astype("f"))
    np.testing.assert_allclose(found, expected, 2e-3)
