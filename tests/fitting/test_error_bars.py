"""The intervals of `fit`: on few rows, under noise that varies, and under other likelihoods."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from jaxkern.sklearn import KernelRegressor

pytestmark = [pytest.mark.end_to_end, pytest.mark.usefixtures("x64_off")]


def covered(model, X, y):
    low, high = model.predictive(X).interval(0.9)
    return np.asarray((low <= y) & (y <= high))


@pytest.mark.slow
def test_few_rows_get_wider_intervals_which_last(rng, tmp_path):
    X, shares = rng.uniform(-1, 1, (500, 4)), []
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * rng.normal(size=500)
    for first in range(0, 160, 20):
        model = jk.fit(X[first : first + 20], y[first : first + 20])
        shares.append(covered(model, X[200:], y[200:]).mean())
    assert 0.85 < np.mean(shares) < 0.95
    jk.save(tmp_path / "model.npz", model)
    loaded, Z = jk.load(tmp_path / "model.npz"), X[200:]
    np.testing.assert_allclose(
        loaded.predictive(Z).variance, model.predictive(Z).variance, rtol=1e-3
    )
    grown = loaded.update(X[:1], y[:1])
    np.testing.assert_allclose(grown.predictive(Z).mean, grown.predict(Z))
    assert grown.predictive(Z).variance.mean() > 1.1 * (grown.variance(Z) + grown.noise(Z)).mean()


@pytest.mark.slow
def test_noise_that_varies_is_found_and_even_noise_is_left(rng, tmp_path):
    X = rng.uniform(-1, 1, (1300, 3))
    deviations, noise = np.where(X[:, 1] > 0, 0.5, 0.05), rng.normal(size=1300)
    y = np.sin(3 * X[:, 0]) + deviations * noise
    jk.save(tmp_path / "model.npz", jk.fit(X[:300], y[:300]))
    model, is_noisy = jk.load(tmp_path / "model.npz"), X[300:, 1] > 0
    is_covered = covered(model, X[300:], y[300:])
    assert all(0.82 < is_covered[side].mean() < 0.97 for side in (is_noisy, ~is_noisy))
    assert "raised" not in repr(model)  # The noise set the penalty, and rounding did not.
    even = jk.fit(X[:300], np.sin(3 * X[:300, 0]) + 0.2 * noise[:300])
    assert np.ptp(even.noise(X)) == 0


@pytest.mark.filterwarnings("ignore:.*never was")
@pytest.mark.parametrize("rows", [80, pytest.param(200, marks=pytest.mark.slow)])
def test_a_gap_that_training_never_had_widens_the_band(rows, rng):
    X = pd.DataFrame(rng.normal(size=(700, 2)), columns=["a", "b"]).assign(c=[*"xy"] * 350)
    y = (3 * X.b + np.sin(2 * X.a) + 0.1 * rng.normal(size=700)).to_numpy()
    model, whole = jk.fit(X[:rows], y[:rows]), X[300:]
    gappy, is_gap = whole.assign(b=whole.b.where(whole.index % 2 == 0)), whole.index % 2 == 1
    assert 0.82 < covered(model, gappy, y[300:])[is_gap].mean() < 0.98
    variances = np.asarray(model.variance(gappy))
    np.testing.assert_allclose(variances[~is_gap], model.variance(whole)[~is_gap], rtol=1e-6)
    np.testing.assert_allclose(np.diag(model.covariance(gappy[:4])), variances[:4], atol=1e-4)
    np.testing.assert_allclose(model.sample(gappy[:4], 2000).var(axis=0), variances[:4], rtol=0.15)
    np.testing.assert_allclose(model.reserve(400).variance(gappy), variances, rtol=0.01, atol=1e-3)
    with pytest.raises(jk.InputError, match=r"'b' of X is missing in row 1.*fit again"):
        model.update(gappy[:4], y[300:304])


@pytest.mark.filterwarnings("ignore:.*never was")
def test_an_estimator_allows_for_a_new_gap_and_centres_refuse_a_new_category(rng):
    X = pd.DataFrame({"b": rng.normal(size=80), "c": [*"xy"] * 40})
    y = 3 * X.b + (X.c == "x") + 0.1 * rng.normal(size=80)
    estimator = KernelRegressor(solver=jk.solvers.Nystrom(40)).fit(X, y)
    deviations = estimator.predict(X.assign(b=np.nan), return_std=True)[1]
    np.testing.assert_allclose(deviations, 3 * X.b.std(), rtol=0.4)
    with jax.enable_x64(True), pytest.raises(jk.InputError, match=r"new category 'z'.*centres"):
        estimator.model_.update(X.assign(c="z"), y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*never was")
def test_such_a_gap_widens_each_output_each_term_and_a_count(rng):
    X = pd.DataFrame(rng.normal(size=(680, 2)), columns=["a", "b"]).assign(c=[*"xy"] * 340)
    y = np.outer(X.b, [3, -50]) + rng.normal(size=(680, 2)) * [0.1, 2]
    model, gappy = jk.fit(X[:80], y[:80]), X[80:].assign(b=np.nan)
    assert np.all(abs(covered(model, gappy, y[80:]).mean(axis=0) - 0.9) < 0.08)
    np.testing.assert_allclose(model.component(0).variance(gappy).mean(axis=0), y.var(axis=0), 0.6)
    counts = rng.poisson(np.exp(3 + X.b))
    model = jk.fit(X[:80], counts[:80], loss=jk.losses.poisson())
    assert 0.82 < covered(model, gappy, counts[80:]).mean() < 0.98


def test_the_motorcycle_is_quiet_before_the_impact(data):
    times, y = np.loadtxt(data / "losses" / "mcycle.csv", delimiter=",", skiprows=1).T
    assert np.all(jk.fit(times, y).predictive([4.0, 8.0, 12.0]).variance < 6**2)


@pytest.mark.slow
def test_targets_that_span_decades_stay_positive_and_covered(rng, tmp_path):
    powers = rng.uniform(0, 5, 1120)
    y = 10**powers * np.exp(0.2 * rng.normal(size=1120))
    jk.save(tmp_path / "model.npz", jk.fit(powers[:120], y[:120]))
    model = jk.load(tmp_path / "model.npz")
    is_covered = covered(model, powers[120:], y[120:])
    assert np.all(model.predict(powers) > 0)
    assert min(is_covered[powers[120:] // 1 == decade].mean() for decade in range(5)) > 0.75


@pytest.mark.parametrize("rows", [1, 10])
def test_with_nothing_to_learn_from_the_interval_scales_with_y(rows):
    small, large = (jk.fit(np.arange(rows), np.full(rows, y)) for y in (1e-6, 5.0))
    widths = [np.subtract(*model.predictive([0.5]).interval()[::-1]) for model in (small, large)]
    assert widths[0] / 1e-6 == pytest.approx(widths[1] / 5, rel=1e-3)


def test_known_errors_leave_the_jitter(rng):
    X, errors = rng.uniform(-1, 1, (300, 3)), rng.uniform(1, 40, 300)
    y = 100 * np.sin(3 * X[:, 0]) + np.hypot(errors, 10) * rng.normal(size=300)
    assert jk.fit(X, y, errors=errors).penalty == pytest.approx(100, rel=0.6)


@pytest.mark.slow
def test_counts_that_vary_too_much_are_told_of_the_negative_binomial(data):
    days = (frame := pd.read_csv(data / "losses" / "quine.csv")).pop("Days").to_numpy()
    with pytest.warns(UserWarning, match="negative_binomial"):
        jk.fit(frame, days, loss=jk.losses.poisson())
    assert (
        covered(jk.fit(frame, days, loss=jk.losses.negative_binomial()), frame, days).mean() > 0.85
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxkern.PrecisionWarning")
@pytest.mark.parametrize("name", ["poisson", "gamma", "ordinal", "censored"])
def test_other_likelihoods_cover_new_rows(name, rng):
    f = np.sin(x := rng.uniform(0, 6, 700))
    y = seen = {
        "poisson": lambda: rng.poisson(1e6 * np.exp(0.3 * f)),
        "gamma": lambda: rng.gamma(8, 1e-3 * np.exp(f)),
        "ordinal": lambda: np.digitize(4 * f + rng.logistic(size=700), [-3, 0, 1]),
        "censored": lambda: 500 + 30 * f + 5 * rng.normal(size=700),
    }[name]()
    if name == "censored":
        seen = np.column_stack([np.where(y < 480, -np.inf, y), np.maximum(y, 480)])
    loss = jk.losses.ordinal(4) if name == "ordinal" else getattr(jk.losses, name)()
    share = covered(jk.fit(x[:200], seen[:200], loss=loss), x[200:], y[200:]).mean()
    assert 0.85 < share < (0.95 if name in ("gamma", "censored") else 1.01)
