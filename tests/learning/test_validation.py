"""Held-out rows, callbacks and batches."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxkern as jk
from jaxkern._runtime.device import Device, imitating
from tests.truth import close, flat, noisy_table

pytestmark = pytest.mark.end_to_end

(X, Z), (y, truth) = (np.split(part, [60]) for part in noisy_table(76))
K, ADAM = 1.0 * jk.gaussian([1.0, 1.0]), optax.adam(0.1)


@pytest.mark.slow
def test_a_network_does_not_overfit_by_default(rng, x64_off):
    X = rng.normal(size=(1256, 4))
    y = np.sin(X[:, 0] * X[:, 1]) + 0.1 * rng.normal(size=1256)
    k = 1.0 * jk.warp(jk.gaussian(), eqx.nn.MLP(4, 2, 32, 2, key=jax.random.key(0)))
    model = jk.learn(k, X[:256], y[:256])
    low, high = model.predictive(X[256:]).interval()
    assert np.mean((low < y[256:]) & (y[256:] < high)) > 0.88 and len(model.points) == 256
    assert np.std(model.predict(X[256:]) - y[256:]) < 0.3


def test_the_best_validated_step_is_returned_and_the_rows_are_not_trained_on():
    seen, options = [], {"optimizer": ADAM, "steps": 300}
    # These targets want a noisier model than the training rows do.
    noisier = truth + 0.4 * np.cos(np.arange(16.0))
    model = jk.learn(K, X, y, 0.5, validation=(Z, noisier), callback=seen.append, **options)
    scores = [step.validation for step in seen]
    assert 0 < np.argmin(scores) < len(scores) - 20 and len(scores) < 100
    close(-model.predictive(Z).log_prob(noisier).mean(), min(scores))
    close(-seen[3].model().predictive(Z).log_prob(noisier).mean(), scores[3])
    close(model.history, jk.learn(K, X, y, 0.5, **options).history[: len(scores)])


@pytest.mark.halved
@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        (jk.losses.logistic(), lambda y: y > 0),
        (jk.losses.quantile(0.3), lambda y: y),
        pytest.param(jk.losses.student_t(), lambda y: y, marks=pytest.mark.slow),
        pytest.param(jk.losses.poisson(), lambda y: np.round(np.exp(y)), marks=pytest.mark.slow),
        pytest.param(
            jk.losses.softmax(),
            lambda y: np.eye(3)[np.digitize(y, [-0.3, 0.3])],
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda part: "" if callable(part) and not isinstance(part, eqx.Module) else str(part),
)
def test_the_score_under_a_loss(loss, targets):
    seen, held = [], targets(truth)
    model = jk.learn(
        K, X, targets(y), loss=loss, validation=(Z, held), steps=1, callback=seen.append
    )
    if loss.has_likelihood:
        close(seen[0].validation, -model.predictive(Z).log_prob(held).mean())
    else:
        errors = held - model.predict(Z)
        close(seen[0].validation, np.mean(np.maximum(0.3 * errors, -0.7 * errors)))


def test_a_callback_sees_each_step_and_can_stop_the_search():
    seen = []
    model = jk.learn(K, X, y, callback=lambda step: seen.append(step) or step.step == 5)
    assert [(step.step, step.validation) for step in seen] == [(n, None) for n in range(1, 6)]
    close([step.objective for step in seen], model.history)
    close(seen[-1].model().predict(Z), model.predict(Z))
    with pytest.raises(jk.InputError, match="callback"):
        jax.jit(lambda y: jk.learn(K, X, y, callback=print))(y)


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        (1.5, "fraction"),
        (True, "fraction"),
        (0.999, "none of the 60 rows"),
        ((Z[:, :1], truth), "X_val has 1 column"),
        ((Z, truth[:3]), "In validation"),
        ((Z, np.c_[truth, truth]), "y_val has 2"),
        ((Z, np.nan * truth), "NaN"),
    ],
)
def test_a_bad_validation_says_why(validation, message):
    with pytest.raises(jk.InputError, match=message):
        jk.learn(K, X, y, validation=validation)


def test_a_small_batch_is_solved_exactly_wherever_the_data_are():
    options = {"batch_size": 10, "steps": 200}
    exact = jk.learn(K, X, y, **options)
    model = jk.learn(K, X, y, solver=jk.solvers.Nystrom(12), **options)
    close(model.history, exact.history, 1e-5)
    assert len(model.points) == 12 and len(model.history) == 200
    X_many, y_many = noisy_table(20_000)
    learn = lambda: jk.learn(K, X_many, y_many, solver=jk.solvers.Nystrom(12), **options)
    with imitating(Device("cpu", 2e6)):
        streamed = learn()
    close(flat(streamed.kernel), flat(learn().kernel))


def test_batches_that_end_worse_than_they_were_are_told():
    uphill = optax.chain(optax.adam(0.05), optax.scale_by_schedule(lambda n: jnp.sign(100 - n)))
    with pytest.warns(jk.ConvergenceWarning, match="lower earlier"):
        jk.learn(K, X, y, optimizer=uphill, batch_size=30, steps=200)


def test_a_network_runs_once_for_each_row_and_centre_under_nystrom():
    calls = []

    def network(weights, x):
        jax.debug.callback(lambda x: calls.append(1), x)
        return jnp.tanh(weights @ x)

    k = 1.0 * jk.warp(jk.gaussian(), jax.tree_util.Partial(network, jnp.eye(2)))
    objective = lambda k, X: jk.objectives.negative_log_likelihood(
        k, X, y, 0.1, solver=jk.solvers.Nystrom(X[:8])
    )
    value, _ = jax.jit(jax.value_and_grad(objective))(k, X)
    close(value, objective(1.0 * jk.gaussian(), np.tanh(X)))
    assert len(calls) == 60 + 8


def test_weights_in_any_units_and_absent_rows():
    plain, heavy = (
        jk.learn(K, X, y, weights=np.full(60, weight), validation=(Z, truth)).predict(Z)
        for weight in (1.0, 100.0)
    )
    close(heavy, plain, 0.05)
    for seed in range(8):
        seen, options = [], {"weights": np.arange(60) < 12, "key": jax.random.key(seed), "steps": 1}
        jk.learn(K, X, y, validation=0.1, callback=seen.append, **options)
        assert np.isfinite(seen[0].validation)


def test_the_default_search_returns_the_best_score_that_it_showed():
    for seed in range(6):
        seen, (X, y) = [], noisy_table(60, seed=seed)
        model = jk.learn(K, X, y, validation=(Z, truth), callback=seen.append)
        close(-model.predictive(Z).log_prob(truth).mean(), min(step.validation for step in seen))
