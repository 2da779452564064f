"""One rule says what is learned in a function, be it a warp or a mean."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pytest

import jaxkern as jk
from tests.truth import close, noisy_table

pytestmark = pytest.mark.end_to_end

X, NOISE = noisy_table(60)
y = X @ [3.0, -2.0] + 5 + 0.01 * NOISE
WEAK = jk.fixed(0.01 * jk.gaussian())


def affine(p, x):
    return p[:2] @ x + p[2]


class Level(eqx.Module):
    height: float

    def __call__(self, x):
        return self.height


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def require_learned(mean):
    model = jk.learn(WEAK, X, y, mean=mean)
    close(jnp.ravel(model.mean(jnp.array([1.0, 2.0]))), [4], 0.01)
    assert all(f"{number:.6g}" in str(model) for number in jax.tree.leaves(model.mean)[0].ravel())


def test_a_module_and_a_partial_as_mean():
    require_learned(eqx.nn.Linear(2, "scalar", key=jax.random.key(0)))
    require_learned(jax.tree_util.Partial(affine, jnp.ones(3)))


def test_a_flax_module_as_mean(nnx):
    require_learned(nnx.Linear(2, 1, rngs=nnx.Rngs(0), param_dtype=float))
    require_learned(nnx.Linear(2, 1, rngs=nnx.Rngs(0), param_dtype=float).__call__)
    with pytest.raises(jk.InputError, match="training mode"):
        jk.warp(jk.gaussian(), nnx.Dropout(0.5, rngs=nnx.Rngs(0)))


def test_a_bounded_mean_and_what_print_shows(tmp_path):
    k = jk.fixed(0.01) * jk.gaussian(jk.positive(1.0, prior=jk.priors.gamma(2, 1)))
    model = jk.learn(k, X, 5 + 0.01 * NOISE, jk.fixed(0.1), mean=jk.bounded(1.0, 0.0, 10.0))
    close(model.mean, 5.0, 0.01)
    for line in f"mean: {model.mean:.6g}", "0.1 (fixed)", "fixed: scale", "lengthscale ~ gamma":
        assert line in str(model)
    jk.save(tmp_path / "model.npz", model)
    assert str(jk.load(tmp_path / "model.npz")) == str(model)


def test_python_floats_alone_are_told_unless_fixed(recwarn):
    assert jk.learn(WEAK, X, y, mean=jk.fixed(Level(1.0)), steps=2).mean(X[0]) == 1
    assert not recwarn
    with pytest.warns(UserWarning, match="Level are Python floats"):
        assert jk.learn(WEAK, X, y, mean=Level(1.0), steps=2).mean(X[0]) == 1


def test_batch_statistics_are_refused_or_kept(nnx):
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.BatchNorm(2, rngs=rngs))
    with pytest.raises(jk.InputError, match="Batch statistics"):
        jk.warp(jk.gaussian(), network)
    network.eval()
    k = 1.0 * jk.warp(jk.gaussian(), network)
    model = jk.learn(k, X, y, optimizer=optax.adamw(0.1, weight_decay=0.5), steps=5)
    linear, norm = model.kernel.kernel.function.layers
    assert (norm.mean[...] == 0).all() and (norm.var[...] == 1).all()
    assert (linear.kernel[...] != network.layers[0].kernel[...]).all()


def test_a_warp_that_makes_all_rows_equal_is_told():
    k = jk.warp(jk.gaussian(), jax.tree_util.Partial(jnp.multiply, jnp.zeros(2)))
    with pytest.raises(jk.InputError, match="same point"):
        jk.learn(k, X, y, optimizer=optax.adam(0.1), steps=2)


def test_labels_must_cover_all_that_is_learned():
    k, rates = 1.0 * jk.gaussian([1.0, 1.0]), {"still": optax.sgd(0.0), "fast": optax.adam(0.1)}
    labels = jax.tree.unflatten(jax.tree.structure(k), ["still", "fast"])
    with pytest.raises(jk.InputError, match="kernel's shape"):
        jk.learn(k, X, y, optimizer=optax.partition(rates, lambda _: labels), steps=3)
    by_shape = lambda p: jax.tree.map(lambda a: "fast" if a.ndim else "still", p)
    found = jk.learn(k, X, y, optimizer=optax.partition(rates, by_shape), steps=3).kernel
    assert found.scale == 1 and (found.kernel.lengthscale != 1).all()
