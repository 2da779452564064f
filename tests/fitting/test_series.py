"""Trends and seasons in one column."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from jaxkern._fitting import fit
from jaxkern._fitting.kernels.months import month_days
from jaxkern._fitting.proposals import Residuals
from tests.truth import close

pytestmark = pytest.mark.end_to_end

rmse = lambda a, b: float(np.sqrt(np.mean((np.asarray(a) - b) ** 2)))
periods = lambda model: list(map(float, re.findall(r"period=([\d.]+)", str(model.kernel))))
MONTHS = pd.date_range("2010-01-01", periods=120, freq="MS")
SEASON = np.sin(np.pi * np.arange(120) / 6) + 0.5 * np.cos(np.pi * np.arange(120) / 2)


@pytest.mark.slow
def test_a_season_grows_with_the_level(rng):
    truth = 100 * np.exp(np.arange(120) / 80) * (1 + 0.15 * SEASON)
    model = jk.fit(MONTHS[:96], truth[:96] * (1 + 0.01 * rng.normal(size=96)))
    assert periods(model) == pytest.approx([365.24], abs=0.01)
    assert set(re.findall(r"(\w+)\(", str(model.kernel))) <= set(jk.__all__)
    assert np.mean(np.abs(model.predict(MONTHS[96:]) / truth[96:] - 1)) < 0.03
    close(model.predict([day.date() for day in MONTHS]), model.predict(MONTHS.to_numpy()))
    assert np.isfinite(model.variance(np.array(["9000-01-01"], "M8[D]"))).all()
    assert jk.plot.model(model).lines[0].get_xdata().dtype.kind == "M"


@pytest.mark.slow
def test_paths_of_a_series_follow_its_posterior(rng):
    x = np.arange(120.0)
    model = jk.fit(x[:96], ((100 + x) * (1 + 0.1 * SEASON) + rng.normal(size=120))[:96])
    draws, deviations = jax.vmap(model.sample_paths(400))(x[96:]), model.variance(x[96:]) ** 0.5
    assert np.all(np.abs(draws.mean(axis=1) - model.predict(x[96:])) < 0.3 * deviations)
    np.testing.assert_allclose(draws.std(axis=1), deviations, rtol=0.3)


def test_the_last_trough_does_not_shrink_the_next_season(rng):
    truth = (100 + np.arange(120)) * (1 + 0.2 * np.sin(np.pi * np.arange(120) / 6))
    model = jk.fit(MONTHS[:96], truth[:96] + rng.normal(size=96))
    assert np.ptp(model.predict(MONTHS[96:108])) == pytest.approx(np.ptp(truth[96:108]), rel=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_gets_no_season(seed):
    assert periods(jk.fit(MONTHS[:96], np.random.default_rng(seed).normal(size=96).cumsum())) == []


@pytest.mark.slow
def test_a_period_is_found_in_uneven_numbers(rng):
    truth = lambda x: x / 50 + np.exp(np.sin(2 * np.pi * x / 7.3))
    x, new = rng.uniform(0, 100, 100), np.linspace(100, 120, 50)
    model = jk.fit(x, y := truth(x) + 0.1 * rng.normal(size=100))
    assert periods(model) == pytest.approx([7.3], rel=0.01)
    assert rmse(model.predict(new), truth(new)) < 0.15
    again = jk.ridge(model.kernel, x, y, model.penalty, mean=model.mean)
    close(again.predict(new), model.predict(new))
    assert np.all(model.variance(jk.at(new, lambda u, x: jax.grad(u)(x))) > 0)


@pytest.mark.slow
def test_a_season_is_found_from_a_harmonic_that_is_stronger():
    x = np.arange(200.0)
    f = x / 100 + 0.4 * np.sin(2 * np.pi * x / 30) + np.sin(6 * np.pi * x / 30)
    y = f + 0.2 * np.random.default_rng(7).normal(size=200)
    assert rmse(jk.fit(x[:160], y[:160]).predict(x[160:]), f[160:]) < 0.2


@pytest.mark.slow
def test_a_few_cycles_are_not_taken_for_a_smooth_trend(rng):
    truth = lambda x: np.sin(3 * x) + x / 2
    x, new = rng.uniform(0, 12, 60), np.linspace(12, 15, 30)
    assert rmse(jk.fit(x, truth(x) + 0.2 * rng.normal(size=60)).predict(new), truth(new)) < 0.4


@pytest.mark.slow
def test_evenly_spaced_numbers_beside_another_column_are_times(rng):
    years, offer = 1990 + np.arange(120) / 12, rng.integers(0, 2, 120)
    X, truth = np.column_stack([offer, years]), SEASON + years - 1990 + 2 * offer
    model = jk.fit(X[:100], truth[:100] + 0.1 * rng.normal(size=100))
    assert rmse(model.predict(X[100:]), truth[100:]) < 0.3


@pytest.mark.slow
def test_a_sudden_step_does_not_spoil_the_forecast(rng):
    truth = SEASON + np.arange(120) / 30 - 12 * (np.arange(120) > 70)
    model = jk.fit(MONTHS[:96], truth[:96] + 0.1 * rng.normal(size=96))
    assert rmse(model.predict(MONTHS[96:]), truth[96:]) < 0.3


def test_the_gain_of_a_step_is_that_of_the_likelihood(rng):
    z, y = np.arange(30.0), rng.normal(size=(30, 1)) + 2 * (np.arange(30)[:, None] > 11)
    covariance = np.eye(30) + np.exp(-np.abs(z[:, None] - z)) + 1
    gain, (place, _) = Residuals(z, y, covariance).best_step()
    nll = lambda A: (y[:, 0] @ np.linalg.solve(A, y[:, 0]) + np.linalg.slogdet(A)[1]) / 2
    gains = [nll(covariance) - nll(covariance + np.outer(z > c, z > c)) for c in z[3:26] + 0.5]
    assert (gain + np.log(30), place) == pytest.approx((max(gains), 3.5 + np.argmax(gains)))


@pytest.mark.slow
def test_a_long_series_is_solved_in_linear_time(rng):
    hours = np.arange(100_048)
    truth = np.sin(2 * np.pi * hours / 24) + np.sin(hours / 5000)
    times = np.datetime64("2010-01-01T00") + hours.astype("m8[h]")
    model = jk.fit(times[:-48], truth[:-48] + 0.3 * rng.normal(size=100_000))
    assert isinstance(model.solver, jk.solvers.StateSpace)
    assert rmse(model.predict(times[-48:]), truth[-48:]) < 0.1


@pytest.mark.slow
def test_a_large_rough_map_is_solved_by_neighbours(rng, monkeypatch):
    monkeypatch.setattr("jaxkern._runtime.device._CPU_BUDGET", 2e7)
    monkeypatch.setattr(fit, "_CPU_EXACT_ROWS", 1000)
    monkeypatch.setattr(fit, "_CPU_CENTRES", 50)
    truth = lambda X: np.sin(20 * X[:, 0]) * np.cos(25 * X[:, 1])
    X, new = rng.random((1500, 2)), rng.random((200, 2))
    model = jk.fit(X, truth(X) + 0.05 * rng.normal(size=1500))
    assert isinstance(model.solver, jk.solvers.Vecchia)
    assert rmse(model.predict(new), truth(new)) < 0.05


def test_days_of_the_month_are_those_of_the_calendar():
    days = pd.date_range("1899-12-01", "2401-03-01", freq="13D", unit="s")
    numbers = (days - pd.Timestamp("1970-01-01")).days.to_numpy() - 19_000.25
    found = month_days(numbers.astype(np.float32), np.array([19_000, 0.25], np.float32), np)
    assert np.all(found[:, :31].argmax(axis=1) + 1 == days.day)
    assert np.all(found[:, 31] == days.is_month_end)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.01, 2])
def test_the_first_of_each_month(noise, rng):
    days = pd.date_range("2022-01-01", periods=435)
    truth = 100 + 30 * (days.day == 1)
    model = jk.fit(days[:365], truth[:365] + noise * rng.normal(size=365))
    assert np.abs(model.predict(days[365:]) - truth[365:]).max() < 4


@pytest.mark.slow
def test_a_daily_cycle_keeps_its_hour_in_summer_time(rng):
    times = pd.date_range("2022-03-17", periods=24 * 12, freq="h", tz="Europe/Berlin")
    truth = 10 * np.sin(np.pi * times.hour.to_numpy() / 12)
    model = jk.fit(times[:216], truth[:216] + rng.normal(size=216))
    assert rmse(model.predict(times[216:]), truth[216:]) < 0.7


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The columns .* add nothing")
@pytest.mark.parametrize("effect", [0.2, 0])
def test_a_series_keeps_its_trend_and_season_beside_another_column(effect, rng):
    X = pd.DataFrame({"month": MONTHS, "offer": rng.choice(["yes", "no"], 120)})
    level = 100 * np.exp(np.arange(120) / 80) * (1 + 0.15 * SEASON)
    truth = level * (1 + effect * (X.offer == "yes").to_numpy())
    model = jk.fit(X[:96], truth[:96] * (1 + 0.01 * rng.normal(size=96)))
    assert periods(model) == pytest.approx([365.24], abs=0.01)
    assert np.mean(np.abs(model.predict(X[96:]) / truth[96:] - 1)) < 0.04


@pytest.mark.slow
def test_a_long_series_with_covariates_is_solved_about_centres(rng, monkeypatch):
    monkeypatch.setattr("jaxkern._runtime.device._CPU_BUDGET", 5e6)
    monkeypatch.setattr(fit, "_CPU_CENTRES", 200)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=614), "heat": rng.normal(size=614)})
    truth = (X.index / 50 + 3 * (X.index % 7 > 4) + np.sin(X.heat)).to_numpy()
    model = jk.fit(X[:600], truth[:600] + 0.2 * rng.normal(size=600))
    assert isinstance(model.solver, jk.solvers.Nystrom)
    assert rmse(model.predict(X[600:]), truth[600:]) < 0.15
