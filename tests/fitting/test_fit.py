from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.datasets import load_diabetes, load_wine, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern._fitting import fit, sample
from jaxkern._fitting.kernels.family import standard
from jaxkern._fitting.kernels.smooth import SmoothFamily
from jaxkern._fitting.search import Fitted, despite_rounding, with_both_terms
from jaxkern._fitting.units import is_wild
from jaxkern._model.ridge import solve
from jaxkern._parameters.stored import replace
from tests.truth import close, noisy_table

pytestmark = pytest.mark.end_to_end

X, y = noisy_table(60)
Z = noisy_table(20, seed=1)[0]


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def test_units_make_no_difference():
    model, stretch = jk.fit(X, y), np.array([1e6, 1])
    other = jk.fit(pd.DataFrame(X * stretch + 7), y * 1e6 + 1e9)
    close((other.predict(Z * stretch + 7) - 1e9) / 1e6, model.predict(Z), 1e-7)
    close(other.variance(Z * stretch + 7) / 1e12, model.variance(Z), 1e-7)


def test_each_output_has_its_own_units():
    X, y = noisy_table(60, outputs=2)
    model, other, units = jk.fit(X, y), jk.fit(X, y * [1, 1e4]), np.array([1, 1e4])
    close(other.predict(Z) / units, model.predict(Z), 1e-7)
    close(other.variance(Z) / units**2, model.variance(Z), 1e-7)


@pytest.mark.parametrize("points", [X, X[:1], np.ones((4, 2))], ids=["many", "one", "alike"])
def test_constant_targets(points):
    model = jk.fit(points, np.full(len(points), 5))
    close(model.predict(Z), np.full(20, 5.0))
    assert np.isfinite(model.variance(Z)).all()


def test_a_constant_column_is_ignored():
    model = jk.fit(np.c_[X, np.full(60, 0.1)], y)
    close(model.predict(np.c_[Z, np.full(20, 0.3)]), jk.fit(X, y).predict(Z), 1e-7)


@pytest.mark.slow
def test_a_column_that_varies_only_outside_the_sample_keeps_its_units(monkeypatch):
    for name, value in {"MOST_ROWS": 10, "_PAIRS": 2, "_ROWS_PER_PATCH": 2}.items():
        monkeypatch.setattr(sample, name, value)
    for row in range(3):
        rare = np.arange(60) == row
        plain, scaled = (np.c_[X, unit * rare] for unit in (1, 1e6))
        close(
            jk.fit(scaled, y + 5 * rare).predict(scaled),
            jk.fit(plain, y + 5 * rare).predict(plain),
            1e-7,
        )


def test_float32_points_with_integer_targets():
    close(jk.fit(np.arange(30, dtype="f"), np.arange(30) ** 2)(10.5), 110.25, 0.01)


@pytest.mark.slow
def test_a_fast_oscillation_is_not_taken_for_noise(rng):
    x = rng.uniform(0, 1, 300)
    model = jk.fit(x, np.sin(120 * x) + 0.1 * rng.normal(size=300))
    assert rmse(model, x, np.sin(120 * x)) < 0.1


def test_a_real_table():
    """The alcohol of 178 wines from their other twelve measurements, beside ordinary peers."""
    table = load_wine().data[np.random.default_rng(0).permutation(178)]
    X, y, X_test, y_test = table[:120, 1:], table[:120, 0], table[120:, 1:], table[120:, 0]
    peers = make_pipeline(StandardScaler(), RidgeCV()), RandomForestRegressor(random_state=0)
    model = jk.fit(X, y)
    assert rmse(model, X_test, y_test) < 1.1 * min(rmse(p.fit(X, y), X_test, y_test) for p in peers)
    variances = model.variance(X_test) + model.penalty
    assert 0.75 <= np.mean((model.predict(X_test) - y_test) ** 2 < 1.645**2 * variances) <= 0.98


@pytest.mark.parametrize("solver", ["ConjugateGradient", "Nystrom"])
def test_past_the_dense_limit(solver, monkeypatch):
    monkeypatch.setattr("jaxkern._runtime.device._CPU_BUDGET", 5e5)
    monkeypatch.setattr(fit, "_CPU_EXACT_ROWS", 100 if solver == "Nystrom" else 200)
    monkeypatch.setattr(fit, "_CPU_CENTRES", 60)
    X, y = noisy_table(150)
    model = jk.fit(X, y)
    assert type(model.solver).__name__ == solver and model.report.exact == (solver != "Nystrom")
    dense = jk.ridge(
        model.kernel, X, y, model.penalty, mean=model.mean, solver=jk.solvers.Cholesky()
    )
    close(model.predict(X), dense.predict(X), 0.02)


def test_a_penalty_that_fails_on_all_rows_is_raised():
    problem = as_problem(jk.gaussian(), [0.0, 0.0], [1.0, 1.0], 0.0)
    attempt = lambda raised: solve(raised, jk.solvers.Cholesky())
    close(despite_rounding(attempt, problem.changed(penalty=np.asarray(1e-18))).penalty, 1e-15)


def test_a_search_from_a_penalty_that_is_lost_in_rounding_goes_on():
    x = np.repeat([0.0, 1.0, 2.0], 2)
    problem = as_problem(1.0 * jk.gaussian(), x, np.sin(x), 1e-3)
    failing = mock.Mock(side_effect=[jk.SolveError(), (problem, [1.0])])
    with mock.patch("jaxkern._fitting.search.improve", failing):
        Fitted(problem, []).improved()
    tried = [float(call.args[0].start.penalty.value) for call in failing.call_args_list]
    assert tried == pytest.approx([1e-3, 1e-2])


def test_wild_targets_are_few_and_far(rng):
    y = rng.uniform(size=(100, 1))
    assert not any(
        is_wild(own).any() for own in (y, 10 ** (3 * y), 1.0 * (y > 0.95), y + 9 * (y > 0.7))
    )
    y[[3, 8, 50], 0] = -9999, 5, 5
    peak = np.exp(-300 * np.sum((rng.uniform(size=(300, 2)) - 0.5) ** 2, axis=1, keepdims=True))
    assert not is_wild(peak).any()
    assert np.flatnonzero(is_wild(y)).tolist() == [3, 8, 50]


@pytest.mark.parametrize("wrong", [-9999, pytest.param([99999] * 3, marks=pytest.mark.slow)])
def test_wild_targets_do_no_harm_to_a_table_of_numbers(wrong):
    X, y = noisy_table(150)
    clean = jk.fit(X, y).predict(X)
    y = np.r_[wrong, y[np.size(wrong) :]]
    assert np.sqrt(np.mean((jk.fit(X, y).predict(X) - clean) ** 2)) < 0.1 * np.std(clean)


def test_a_column_that_is_mostly_zero_keeps_its_other_values(rng):
    X = rng.uniform(0, 100, (400, 2)) * (rng.uniform(size=(400, 2)) < 0.3)
    y = np.sin(X / 15).sum(axis=1)
    model = jk.fit(X[:200], y[:200] + 0.01 * rng.normal(size=200))
    assert rmse(model, X[200:], y[200:]) < 0.02


def small_tables():
    X, y = load_diabetes(return_X_y=True)
    yield X[:200], y[:200], X[200:], y[200:]
    for noise in 1.0, 4.0:
        X, y = make_friedman1(1200, noise=noise, random_state=7)
        yield X[:200], y[:200], X[200:], y[200:]


@pytest.mark.halved
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "table", list(small_tables()), ids=["diabetes", "friedman", "noisy friedman"]
)
def test_small_noisy_tables_do_not_overfit(table):
    X, y, X_test, y_test = table
    errors = []
    for lengthscale in 3.0, np.full(10, 3.0):
        k = 1.0 * sk.RBF(lengthscale) + sk.WhiteKernel(0.1)
        peer = GaussianProcessRegressor(k, normalize_y=True).fit(X / X.std(0), y)
        errors.append(rmse(peer, X_test / X.std(0), y_test))
    assert rmse(jk.fit(X, y), X_test, y_test) <= 1.03 * min(errors)


@pytest.mark.slow
def test_energy_in_both_precisions(data):
    table = np.loadtxt(data / "uci/energy.csv", delimiter=",")
    is_test = np.loadtxt(data / "uci/energy_folds.csv") == 0
    double, single = (
        rmse(jk.fit(rows[~is_test, :-1], rows[~is_test, -1]), rows[is_test, :-1], rows[is_test, -1])
        for rows in (table, table.astype("f"))
    )
    assert double <= 0.33 and single <= 1.05 * double


@pytest.mark.slow
def test_records_entered_twice_do_not_hide_the_noise(rng):
    x = rng.uniform(0, 6, 100)
    y = np.sin(x) + 0.3 * rng.normal(size=100)
    rows = rng.integers(100, size=100)
    assert 0.3**2 / 2 < jk.fit(x[rows], y[rows]).penalty < 0.3**2 * 3
    rows = np.repeat(np.arange(100), 5)
    assert jk.fit(x[rows], y[rows]).penalty / 5 == pytest.approx(0.3**2, rel=0.5)


@pytest.mark.slow
def test_structure_finer_than_a_random_sample_is_found(rng, monkeypatch):
    for name, value in {"MOST_ROWS": 100, "_PAIRS": 20, "_ROWS_PER_PATCH": 8}.items():
        monkeypatch.setattr(sample, name, value)
    truth = lambda x: np.sin(x / 100) + np.sin(x)  # Random rows would be 10 apart.
    x, new = rng.uniform(0, 1000, 2000), rng.uniform(0, 1000, 200)
    model = jk.fit(x, truth(x) + 0.05 * rng.normal(size=len(x)))
    assert np.sqrt(np.mean((model.predict(new) - truth(new)) ** 2)) < 0.15


def test_neighbours_are_those_of_scipy_and_ties_are_fair(rng):
    X, rows = rng.normal(size=(9000, 3)) * [1, 1e6, 1e-3], np.arange(9000)
    table = X / X.std(axis=0)
    expected = scipy.spatial.KDTree(table).query(table[:5], 150)[1]
    np.testing.assert_array_equal(sample.nearest(X, rows, rows[:5], 150, rng), expected)
    tied = sample.nearest(rows % 2, rows, rows[:1], 150, rng)
    assert not (tied % 2).any() and 3500 < tied.mean() < 5500


def test_times_that_float32_cannot_hold_warn(x64_off):
    with pytest.warns(jk.PrecisionWarning) as seen:
        jk.fit(1.7e9 + 60 * np.arange(30.0), np.sin(np.arange(30) / 2))
    assert "Subtract an offset" in str(seen[0].message)


@pytest.mark.parametrize("column", ["-9999", "1e6", "log-normal"])
def test_an_extreme_column_is_not_lost(column, rng):
    X, new = rng.normal(size=(2, 200, 2))
    truth = lambda X: np.sin(X[:, 0]) + X[:, 1] / 2
    y, new = truth(X) + 0.1 * rng.normal(size=200), new.clip(-2, 2)
    expected = truth(new)
    if column == "log-normal":
        X[:, 0], new[:, 0] = np.exp(3 * X[:, 0]), np.exp(3 * new[:, 0])
    else:
        X[0, 0] = float(column)
    assert rmse(jk.fit(X, y), new, expected) < 0.05


def test_an_idle_rough_term_is_put_back_to_work():
    points = np.random.default_rng(0).normal(size=(60, 2))
    kinked = np.abs(points).sum(axis=1, keepdims=True) - 1.6
    family = SmoothFamily.starts(points, (0, 1))[0]
    idle = replace(family, levels=standard([0.0, 3.0]), amplitudes=standard([0.0, -3.0, 0.0]))
    before = Fitted(as_problem(idle, points, kinked, 0.01), []).improved(1)
    after = with_both_terms(before)
    assert before.family.is_rough_term_idle and not after.family.is_rough_term_idle
    assert after.value < before.value
