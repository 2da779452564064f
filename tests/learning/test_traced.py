"""Under `jit` and `vmap`, `learn` gives what it gives from Python."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxkern as jk
from tests.truth import close, flat, noisy_table

pytestmark = pytest.mark.end_to_end

X, y = noisy_table(40)
K = 1.0 * jk.gaussian([1.0, 1.0])
OPTIONS = {
    "default": {},
    "adam": {"optimizer": optax.adam(0.1), "steps": 20},
    "line search": {"optimizer": optax.lbfgs(), "steps": 5},
    "batches": {"batch_size": 10, "steps": 15, "weights": np.arange(40) % 4, "validation": 0.2},
    "neighbours": {"solver": jk.solvers.Vecchia(4), "steps": 12},
    "centres": {"solver": jk.solvers.Nystrom(5, learn_centers=True), "steps": 5},
}


@pytest.mark.halved
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_jit_equals_python(options):
    learn = functools.partial(jk.learn, **options)
    traced, plain = jax.jit(learn)(K, X, y), learn(K, X, y)
    assert traced.points.shape == plain.points.shape
    close(traced.history, plain.history, 1e-7)
    close(flat(traced.kernel), flat(plain.kernel), 1e-4)
    close(traced.predict(X), plain.predict(X), 1e-5)


def test_a_failure_spoils_no_other_model():
    """The second has repeated rows and a penalty of 0, which stays 0 as it does from Python."""
    points, penalties = np.stack([X, X[np.arange(40) // 2], X]), np.array([0.1, 0.0, 0.0])
    k = 1.0 * jk.matern(0.5)
    models = jax.jit(jax.vmap(lambda X, penalty: jk.learn(k, X, y, penalty)))(points, penalties)
    assert models.report.ok.tolist() == [True, False, True] and models.history.shape == (3, 1000)
    predictions = jax.vmap(lambda model: model.predict(X))(models)
    assert np.isnan(predictions[1]).all() and models.penalty[2] == 0
    for number in 0, 2:
        alone = jk.learn(k, X, y, penalties[number])
        close(predictions[number], alone.predict(X), 1e-5)
        close(jax.tree.map(lambda a: a[number], models).history, alone.history, 1e-7)  # noqa: B023


def test_a_bad_gradient_fails_the_model_although_its_solve_works():
    naive = jk.kernel(lambda x, y, rate: jnp.exp(-jnp.sqrt(rate * jnp.sum((x - y) ** 2))), rate=1)
    model = jax.jit(functools.partial(jk.learn, steps=3))(naive, X, y)
    assert not model.report.ok and np.isnan(model.coefficients).all()


def test_models_of_equal_steps_have_one_shape():
    traces = []
    read = jax.jit(lambda model: traces.append(1) or model.history)
    first = jk.learn(K, X, y, steps=60)
    second = jk.learn(first.kernel, X, y, first.penalty, steps=60)
    assert len(second.history) < len(first.history) < 60
    for model in first, second:
        padding = np.full(60 - len(model.history), np.nan)
        np.testing.assert_array_equal(read(model), np.append(model.history, padding))
    assert len(traces) == 1
