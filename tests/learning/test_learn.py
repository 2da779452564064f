import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from statsmodels.datasets import co2

import jaxkern as jk
from jaxkern.objectives import negative_log_likelihood
from tests.contract.vectors import Cauchy
from tests.truth import close, noisy_table

X, y = noisy_table(60)
K = 1.0 * jk.gaussian([1.0, 1.0])


@pytest.mark.halved
@pytest.mark.parametrize("optimizer", [None, optax.lbfgs(), optax.adam(0.05)])
def test_reaches_the_optimum_of_scikit_learn(optimizer):
    truth = GaussianProcessRegressor(1.0 * sk.RBF([1.0, 1.0]) + sk.WhiteKernel(0.1)).fit(X, y)
    model = jk.learn(K, X, y, 0.1, optimizer=optimizer)
    close(model.history.min(), -truth.log_marginal_likelihood_value_, 1e-4)
    close(negative_log_likelihood(model.kernel, X, y, model.penalty), model.history.min())


@pytest.mark.slow
def test_co2():
    monthly = co2.load().data["co2"].resample("MS").mean().dropna()
    years = np.asarray(monthly.index.year + monthly.index.month / 12)
    k = (
        50**2 * jk.gaussian(50)
        + 2**2 * jk.gaussian(100) * jk.periodic(jk.fixed(1), 1)
        + 0.5**2 * jk.rational_quadratic(1, 1)
        + 0.1**2 * jk.gaussian(0.1)
    )
    assert jk.learn(k, years, monthly, 0.01, mean=monthly.mean()).history.min() <= 115.1


@pytest.mark.parametrize("scale", [1e-5, 1e5])
def test_the_default_start_copes_with_unscaled_targets(scale):
    close(jk.learn(K, X, scale * y).predict(X) / scale, jk.learn(K, X, y).predict(X), 1e-3)


@pytest.mark.parametrize("penalty", [None, 1e-3])
def test_small_targets_in_float32_reach_the_optimum(penalty, x64_off):
    best = jk.learn(K, X, y).history.min() + len(y) * np.log(1e-3)
    assert jk.learn(K, X, 1e-3 * y, penalty).history.min() < best + 0.1


def test_an_integer_in_a_float_field_is_learned():
    assert abs(jk.learn(Cauchy(9), X, y).kernel.width - 9) > 1


def test_the_length_of_the_history_does_not_compile_predict_again():
    traces = []
    mean = lambda x: traces.append(1) or 0.0
    first, second = (jk.learn(K, X, y, mean=mean, steps=steps) for steps in (2, 3))
    first.predict(X)
    traces.clear()
    second.predict(X)
    assert not traces


def test_float32():
    model = jk.learn(K, X.astype("f"), y.astype("f"))
    assert model.predict(X.astype("f")).dtype == np.float32
    close(model.history.min(), jk.learn(K, X, y).history.min(), 1e-3)
    assert jk.learn(K, X.astype("f"), y.astype("f"), optimizer=optax.lbfgs(), steps=5).report.ok


@pytest.mark.parametrize("mean", [0.25, jk.fixed(jax.tree_util.Partial(jnp.dot, jnp.ones(2)))])
def test_fixed_values_stay_also_under_weight_decay(mean):
    k = jk.fixed(1.7) * jk.gaussian() + jk.fixed(jk.periodic(0.3)) + jk.polynomial(1, 0)
    optimizer = optax.adamw(0.1, weight_decay=0.5)
    model = jk.learn(k, X, y, jk.fixed(0.1), mean=mean, optimizer=optimizer, steps=5)
    before, after = jk.parameters(k), jk.parameters(model.kernel)
    assert [name for name in before if before[name] != after[name]] == [
        "terms[0].kernel.lengthscale"
    ]
    assert model.penalty == 0.1 and len(model.history) == 5
    assert model.mean(X[0]) == X[0].sum() if callable(mean) else model.mean == mean


def test_a_bounded_penalty_and_a_literal_zero():
    assert jk.learn(K, X, y, jk.bounded(0.5, 0.2, 1.0)).penalty >= 0.2
    assert jk.learn(jk.matern(0.5), X, y, 0).penalty == 0


def test_an_objective_gets_only_the_options_that_were_set():
    bare = lambda k, X, y, penalty: (k.scale - 3) ** 2 + (penalty - 0.5) ** 2 + 1
    model = jk.learn(K, X, y, objective=bare)
    close([model.kernel.scale, model.penalty], [3, 0.5], 1e-3)
    weighted = lambda k, X, y, penalty, *, weights: (k.scale - weights[0]) ** 2 + 1
    close(jk.learn(K, X, y, objective=weighted, weights=np.full(60, 2)).kernel.scale, 2.0, 1e-3)


@pytest.mark.parametrize("optimizer", [None, optax.sgd(0.8)], ids=["default", "sgd"])
def test_the_best_step_is_returned_when_steps_land_where_the_objective_fails(optimizer):
    """The first step of each overshoots the minimum at 2, to where the objective is NaN."""
    k = jk.kernel(lambda x, y, p: jnp.exp(-jnp.sum((x - y) ** 2)), p=1.5)
    objective = lambda k, X, y, penalty: 2 * (k.p - 2) ** 2 + 1 + 0 * jnp.log(2.4 - k.p)
    model = jk.learn(k, X, y, jk.fixed(0.1), objective=objective, optimizer=optimizer, steps=5)
    assert np.isfinite(model.history).all() and model.history.min() < 1.2
    close(objective(model.kernel, X, y, 0.1), model.history.min())


def test_a_model_that_fails_on_all_rows_retreats_towards_the_start():
    """The objective wants a penalty of 3e-20, where the repeated row makes the solve fail."""
    objective = lambda k, X, y, penalty: (jnp.log(penalty) + 45) ** 2 + 1
    points, k = np.append(np.arange(30.0), 0), jk.fixed(jk.gaussian())
    with pytest.warns(jk.ConvergenceWarning, match="nearer the start"):
        model = jk.learn(
            k, points, points, jk.bounded(0.5, 1e-30, 1), objective=objective, steps=40
        )
    assert model.report.ok and 1e-16 < model.penalty < 0.5


def test_a_hopeless_step_warns():
    with pytest.warns(jk.ConvergenceWarning, match="could not recover"):
        model = jk.learn(K, X, y, 0.1, optimizer=optax.sgd(1e9), steps=5)
    close(model.penalty, 0.1)


def test_stopping_at_the_limit_warns():
    with pytest.warns(jk.ConvergenceWarning, match="not converged"):
        jk.learn(K, X, y, 0.1, optimizer=optax.adam(1e-4))


def test_a_bad_start_says_why():
    with pytest.raises(jk.SolveError, match="repeated rows"):
        jk.learn(jk.gaussian(), [0, 0, 1], [1, 1, 2], 0)
    naive = jk.kernel(lambda x, y, rate: jnp.exp(-jnp.sqrt(rate * jnp.sum((x - y) ** 2))), rate=1)
    with pytest.raises(jk.SolveError, match="gradient"):
        jk.learn(naive, X, y)
    with pytest.raises(jk.InputError, match="one number"):
        jk.learn(K, X, y, np.ones(60))


def test_the_bar_shows_only_when_asked_or_watched(capsys):
    jk.learn(K, X, y, steps=2)
    assert not capsys.readouterr().err
    jk.learn(K, X, y, steps=2, progress=True)
    assert "learning" in capsys.readouterr().err


def test_batches_find_the_same_kernel_and_the_model_uses_all_rows():
    X, y = noisy_table(500)
    whole, batched = jk.learn(K, X, y), jk.learn(K, X, y, batch_size=100)
    assert len(batched.points) == 500
    assert negative_log_likelihood(batched.kernel, X, y, batched.penalty) < whole.history.min() + 5
