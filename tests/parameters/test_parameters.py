import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxkern as jk
from tests.contract.vectors import Cauchy, network
from tests.truth import close, flat


def composite():
    return 2.0 * jk.matern(2.5, [1.0, 3.0]) + jk.periodic(jk.fixed(0.7)) * jk.polynomial(2, 0)


def test_names_and_natural_values():
    k = composite()
    assert {name: np.round(value, 12).tolist() for name, value in jk.parameters(k).items()} == {
        "terms[0].scale": 2,
        "terms[0].kernel.lengthscale": [1, 3],
        "terms[1].factors[0].period": 0.7,
        "terms[1].factors[0].lengthscale": 1,
        "terms[1].factors[1].offset": 0,
    }
    close(jk.parameters(k, raw=True)["terms[0].scale"], np.log(2))


@pytest.mark.parametrize(
    "k",
    [
        composite(),
        jk.warp(jk.gaussian(), network()),
        jk.fixed(jk.warp(jk.gaussian(), network())),
        jk.kernel(lambda x, y, a, b: a * b, a=jk.positive(2), b=3),
        jk.power_series(jk.matern(jk.positive(1.7)), [1, 2]),
        jk.tensor(Cauchy(2.0), jk.gaussian()),
    ],
)
def test_every_key_is_an_attribute_path(k):
    values = jk.parameters(k)
    assert len(values) == len(jax.tree.leaves(k))
    for path, value in values.items():
        np.testing.assert_array_equal(eval(f"k.{path}"), value)
    doubled = jk.with_parameters(k, {path: 2 * value for path, value in values.items()})
    close(flat(jk.parameters(doubled)), 2 * flat(values))
    assert jax.tree.structure(doubled) == jax.tree.structure(k)


def test_printing():
    assert repr(composite()) == (
        "2 * matern(nu=2.5, lengthscale=[1, 3]) + "
        "periodic(period=0.7, lengthscale=1) * polynomial(degree=2, offset=0)"
    )
    assert repr((2 * (jk.linear() + jk.linear())) ** 2) == "(2 * (linear() + linear())) ** 2"
    assert (
        repr(jk.select(jk.warp(jk.linear(), jnp.tanh), [0])) == "select(warp(linear(), tanh), [0])"
    )


def test_every_way_to_scale_gives_the_same_kernel():
    k = jk.gaussian()
    for same in np.float64(2) * k, jnp.array(2.0) * k, k * 2, np.array(2) * k, jk.positive(2) * k:
        assert eqx.tree_equal(same, 2.0 * k)
    assert 0 + k is k


def test_any_update_leaves_a_valid_kernel():
    k = jk.gaussian(jk.bounded(1.0, 0.5, 2.0)) * jk.rational_quadratic()
    for shift in -20.0, 20.0:
        moved = optax.apply_updates(k, jax.tree.map(lambda _: shift, k))  # noqa: B023
        assert 0.5 <= moved.factors[0].lengthscale <= 2 and moved.factors[1].alpha > 0


def test_fixed_values_get_no_gradient():
    k = jk.fixed(jk.warp(2.0 * jk.gaussian(), network())) + jk.gaussian(jk.fixed(0.3)) * Cauchy(1.0)
    gradient = jax.grad(lambda k: k(jnp.zeros(3), jnp.full(3, 0.2)))(k)
    moving = [name for name, value in jk.parameters(gradient, raw=True).items() if value.any()]
    assert moving == list(jk.parameters(eqx.filter(k, jk.trainable(k)), raw=True))[-1:]
    assert moving == ["terms[1].factors[1].width"]
    assert sum(jax.tree.leaves(jk.trainable(k))) == 1


def test_kernels_are_built_and_mapped_under_transformations():
    values = jax.vmap(lambda scale: (scale * jk.gaussian(scale))(0.0, 1.0))(jnp.array([1.0, 2.0]))
    close(values, [np.exp(-0.5), 2 * np.exp(-0.125)])
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), jk.gaussian(1.0), jk.gaussian(2.0))
    close(jax.vmap(lambda k: k(0.0, 1.0))(stacked), np.exp([-0.5, -0.125]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: -1.0 * jk.gaussian(), "scale of a kernel must be positive"),
        (lambda: jk.gaussian() + -1, "must be positive"),
        (lambda: [1.0, 2.0] * jk.gaussian(), "one number"),
        (lambda: jk.gaussian(0), "lengthscale must be positive"),
        (lambda: jk.laplace([1, -1]), "lengthscale must be positive"),
        (lambda: jk.matern(1.5, np.nan), "lengthscale must be finite"),
        (lambda: jk.gaussian(jk.fixed(-1)), "lengthscale must be positive"),
        (lambda: jk.gaussian(jk.bounded(1, -1, 2)), "bounds"),
        (lambda: jk.bounded(3, 0, 2), "between 0 and 2"),
        (lambda: jk.matern(0), "nu must be positive"),
        (lambda: jk.polynomial(2.5), "whole number"),
        (lambda: jk.polynomial(2, -1), "offset"),
        (lambda: jk.gaussian() ** 0.5, "whole number"),
        (lambda: jk.power_series(jk.linear(), [1, -1]), r"coefficients\[1\]"),
        (lambda: jk.normalize(jk.gaussian), "must be a kernel"),
        (lambda: jk.with_parameters(jk.gaussian(), {"scale": 1}), "lengthscale"),
        (lambda: jk.with_parameters(jk.gaussian(), {"lengthscale": -1}), "positive"),
    ],
)
def test_what_is_not_a_kernel_is_refused(build, message):
    with pytest.raises(jk.InputError, match=message):
        build()
