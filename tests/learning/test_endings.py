"""The default search finds the fit that is there, or says that it has not."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from statsmodels.datasets import co2

import jaxkern as jk
from jaxkern.sklearn import KernelClassifier, KernelRegressor
from tests.truth import close, noisy_table

pytestmark = pytest.mark.end_to_end

RNG = np.random.default_rng(0)
U, NEW, NOISE = RNG.uniform(0, 1, (60, 2)), RNG.uniform(0, 1, (60, 2)), 0.1 * RNG.normal(size=60)


def rmse(found, truth):
    return np.sqrt(np.mean((np.asarray(found) - truth) ** 2))


@pytest.mark.parametrize("width", [2, 1e-3, 1e5])
@pytest.mark.parametrize("trend", [0, 3, 20])
def test_a_fast_wave_in_any_units(width, trend):
    truth = lambda u: np.sin(20 * u[:, 0]) + trend * u[:, 0]
    model = jk.learn(1.0 * jk.gaussian(), width * U[:, 0], truth(U) + NOISE)
    assert rmse(model.predict(width * NEW[:, 0]), truth(NEW)) < 0.12
    assert np.all(np.diff(model.history) < 0)


def test_the_same_when_traced_and_only_by_default():
    x, y, k = 2 * U[:, 0], np.sin(20 * U[:, 0]) + NOISE, 1.0 * jk.gaussian()
    close(jax.jit(jk.learn)(k, x, y).predict(x), jk.learn(k, x, y).predict(x), 1e-5)
    assert jk.learn(k, x, y, steps=100).penalty > 0.3


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_a_column_in_other_units(unit):
    truth, units = lambda u: np.sin(4 * u).sum(axis=1), np.array([1, unit])
    model = jk.learn(1.0 * jk.gaussian([1.0, 1.0]), U * units, truth(U) + NOISE)
    assert rmse(model.predict(NEW * units), truth(NEW)) < 0.08
    with pytest.warns(jk.ConvergenceWarning, match="share one lengthscale"):
        jk.learn(1.0 * jk.gaussian(), U * units, truth(U) + NOISE)


def test_other_starts_move_no_fixed_value_and_leave_no_bound():
    k = jk.fixed(0.7) * jk.gaussian(jk.bounded(1.0, 0.25, 2.0)) + jk.fixed(0.01 * jk.laplace(9.0))
    model = jk.learn(k, 2 * U[:, 0], np.sin(20 * U[:, 0]) + NOISE, jk.bounded(0.4, 0.1, 0.5))
    scale, lengthscale, *rest = jk.parameters(model.kernel).values()
    assert scale == 0.7 and 0.25 <= lengthscale < 0.3 and 0.1 <= model.penalty <= 0.5
    close(rest, [0.01, 9.0])


def test_estimators_with_a_kernel_that_is_too_smooth():
    x, new = 20 * U[:, :1], 20 * NEW[:, :1]
    regressor = KernelRegressor(learn=False).fit(x, np.sin(x[:, 0]) + NOISE)
    assert rmse(regressor.predict(new), np.sin(new[:, 0])) < 0.1
    classifier = KernelClassifier(learn=False).fit(x, np.sin(x[:, 0]) > 0)
    assert classifier.score(new, np.sin(new[:, 0]) > 0) > 0.85


@pytest.mark.halved
@pytest.mark.parametrize("period", [1.0, 0.7])
def test_the_seasons_are_found_under_a_trend(period):
    monthly = co2.load().data["co2"].resample("MS").mean().dropna()[:461]
    t, y = np.asarray(monthly.index.year + monthly.index.month / 12) - 1980, monthly.to_numpy()
    k = 1.0 * jk.periodic(period) + 1.0 * jk.linear() + 1.0 * jk.gaussian(10.0)
    model = jk.learn(k, t, y, mean=y.mean())
    assert round(float(model.history.min())) <= 196
    assert abs(model.kernel.terms[0].kernel.period - 1) < 1e-3


def test_a_wrong_period_is_found():
    wave = lambda u: np.sin(2 * np.pi * 10 * u[:, 0] / 1.37)
    model = jk.learn(1.0 * jk.periodic(1.0), 10 * U[:, 0], wave(U) + NOISE)
    assert rmse(model.predict(10 * NEW[:, 0] + 10), wave(NEW + 1)) < 0.1


def test_an_offset_that_float32_cannot_carry_is_told():
    x = U[:, 0].astype("f")
    with pytest.warns(jk.PrecisionWarning, match="mean=y.mean"):
        jk.learn(1.0 * jk.gaussian(), x, (1000 + np.sin(6 * x) + NOISE).astype("f"))


@pytest.mark.parametrize(
    ("dtype", "truth"), [("f", lambda u: np.sin(3 * u).sum(axis=1)), ("d", lambda u: u[:, 0] ** 2)]
)
def test_without_noise_the_bands_stay_honest(dtype, truth):
    X, new = U[:35].astype(dtype), np.random.default_rng(1).uniform(size=(300, 2)).astype(dtype)
    model = jk.learn(1.0 * jk.matern(2.5, [0.3, 0.3]), X, truth(X))
    variance, errors = model.variance(new), model.predict(new) - truth(new)
    assert variance.min() > 0 and np.mean(errors**2 < 1.96**2 * variance) > 0.9


def test_failed_solves_raise_the_floor_and_do_not_stop_the_search():
    x = np.linspace(0, 1, 600, dtype="f")
    model = jk.learn(1.0 * jk.gaussian(0.1), x, np.sin(3 * x))
    assert (
        model.penalty < 1e-4 * model.kernel.scale and rmse(model.predict(x), np.sin(3 * x)) < 5e-4
    )


def test_copies_that_hide_the_noise_are_told():
    rows, y = np.append(np.arange(45), np.arange(15)), np.sin(3 * U[:, 0]) + NOISE
    with pytest.warns(jk.ConvergenceWarning, match="copies"):
        jk.learn(1.0 * jk.matern(0.5), U[rows], y[rows], 1e-4)


def test_noise_is_told():
    with pytest.warns(jk.ConvergenceWarning, match="pure noise"):
        jk.learn(1.0 * jk.gaussian(), U[:, 0], NOISE)


def test_a_wall_is_told():
    k = jk.kernel(lambda x, y, p: jnp.exp(-jnp.sum((x - y) ** 2)), p=-1.0)
    objective = lambda k, X, y, penalty: (k.p - 5) ** 2 + 0 * jnp.sqrt(-k.p)
    with pytest.warns(jk.ConvergenceWarning, match="wall"):
        assert -1e-3 < jk.learn(k, U, NOISE, objective=objective).kernel.p < 0


X, y = noisy_table(60)
K = 1.0 * jk.gaussian([1.0, 1.0])


@pytest.mark.filterwarnings("ignore:learn had not converged")
@pytest.mark.parametrize(
    "optimizer",
    [optax.MultiSteps(optax.adam(0.2), 64), optax.adam(lambda step: 0.1 * (step >= 60))],
    ids=["accumulating", "late"],
)
def test_an_optimizer_that_waits_is_waited_for(optimizer):
    history = jk.learn(K, X, y, optimizer=optimizer).history
    assert history.min() < history[0] - 10


def test_optimizers_that_cannot_work_are_told():
    for optimizer in optax.lookahead(optax.adam(0.1), 5, 0.5), optax.contrib.sophia(0.1):
        with pytest.raises(jk.InputError, match="your own loop"):
            jk.learn(K, X, y, optimizer=optimizer)
    with pytest.warns(jk.ConvergenceWarning):  # It takes 0 for the least value, which is below.
        jk.learn(K, X, y, optimizer=optax.polyak_sgd())


def test_one_batch_does_not_choose_the_result():
    """Each batch wants the scale to be the mean of its targets, and all rows want it to be 3."""
    objective = lambda k, X, y, penalty: jnp.mean((k.scale - y) ** 2)
    targets = 3 + np.linspace(-3, 3, 60)
    for start in 0.5, 6.0:  # From one side, the path passes the optimum of the fixed batch.
        model = jk.learn(start * K.kernel, X, targets, objective=objective, batch_size=4)
        assert abs(model.kernel.scale - 3) < 0.35


def test_ctrl_c_keeps_the_best_model():
    def interrupt(step):
        if step.step == 4:
            raise KeyboardInterrupt

    expected = jk.learn(K, X, y, steps=4)
    with pytest.raises(KeyboardInterrupt) as caught:
        jk.learn(K, X, y, callback=interrupt)
    close(caught.value.model.history, expected.history)
    close(caught.value.model.predict(X), expected.predict(X))
