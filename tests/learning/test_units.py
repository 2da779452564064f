"""The default search is as good in any units, and finds what one start would miss."""

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import jaxkern as jk
from tests.learning.test_endings import rmse

pytestmark = pytest.mark.end_to_end

DECADES = st.floats(-8, 8)


@hypothesis.given(st.integers(0, 1000), st.tuples(DECADES, DECADES, DECADES), DECADES)
def test_no_units_are_worse_than_standard_ones(seed, columns, targets):
    rng, k = np.random.default_rng(seed), 1.0 * jk.matern(2.5, np.ones(3))
    X = rng.normal(size=(40, 3))
    y = np.sin(X @ rng.normal(size=3)) + X[:, 0] ** 2 + 0.1 * rng.normal(size=40)
    X, y = ((a - a.mean(axis=0)) / a.std(axis=0) for a in (X, y))
    standard = jk.learn(k, X, y).history.min()
    found = jk.learn(k, (X + 3) * 10.0 ** np.array(columns), y * 10.0**targets).history.min()
    assert found - 40 * np.log(10) * targets < standard + 1e-2


def test_the_borehole_in_physical_units():
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    X = low + (high - low) * np.random.default_rng(1).uniform(size=(104, 8))
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log = np.log(reach / radius)
    resistance = log * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    y = 2 * np.pi * upper * (upper_head - lower_head) / resistance
    model = jk.learn(1.0 * jk.matern(2.5, np.ones(8)), X[:40], y[:40], trend=0)
    assert rmse(model.predict(X[40:]), y[40:]) < 1.5


@pytest.mark.parametrize(("rows", "slope", "rate"), [(200, 10, 5), (200, 100, 4), (600, 10, 10)])
def test_a_small_wave_on_a_steep_line(rows, slope, rate, rng, x64_off):
    x, new = rng.uniform(0, 10, rows), np.linspace(0.1, 9.9, 60)
    truth = lambda x: slope * x + np.sin(rate * x)
    model = jk.learn(1.0 * jk.gaussian(), x, truth(x) + 0.1 * rng.normal(size=rows))
    assert rmse(model.predict(new), truth(new)) < 0.1


def test_equal_terms_part_and_find_the_tones(rng):
    x = rng.uniform(0, 10, 120)
    y = np.sin(2 * np.pi * 0.7 * x) + np.cos(2 * np.pi * 2.3 * x) + 0.1 * rng.normal(size=120)
    model = jk.learn(sum(1.0 * jk.gaussian() * jk.cosine() for _ in range(3)), x, y)
    found = [abs(v) for name, v in jk.parameters(model.kernel).items() if "frequency" in name]
    assert all(min(abs(tone - each) for each in found) < 0.01 for tone in (0.7, 2.3))


@pytest.mark.parametrize("rows", [20, 60])
def test_float32_leaves_a_variance_between_exact_rows(rows):
    x, new = np.linspace(0, 4, rows), np.linspace(0, 4, 60)
    with jax.enable_x64(False):
        model = jk.learn(1.0 * jk.gaussian(), x, x**2)
        found = np.asarray(model.variance(new))
    wide = jax.tree.map(lambda a: np.asarray(a, float), model.kernel)
    ratios = found / jk.ridge(wide, x, x**2, float(model.penalty)).variance(new)
    assert ratios.min() > 1 / 4 and ratios.max() < 4


@pytest.mark.parametrize(
    ("constant", "options"),
    [(0, {}), (5, {}), (5, {"trend": 0}), (0, {"steps": 200}), (5, {"mean": jk.bounded(1, 0, 10)})],
)
def test_a_model_of_a_constant_takes_more_rows(constant, options, x64_off):
    model = jk.learn(1.0 * jk.gaussian(), np.linspace(0, 4, 20), np.full(20, constant), **options)
    assert model.penalty > 1e-15 and model.update([4.5], [constant + 1]).report.ok


def test_a_healthy_search_passes_the_check_for_nan(x64_off):
    """Some of its trials fail."""
    x = np.linspace(0, 1, 600)
    with jax.debug_nans(True):
        assert jk.learn(1.0 * jk.gaussian(0.1), x, np.sin(3 * x)).history.size > 1


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_a_mean_is_learned_in_any_units(unit, rng):
    x = rng.uniform(-2, 2, 40)
    y, k = np.sin(3 * x) + 3 * x + 5 + 0.1 * rng.normal(size=40), 1.0 * jk.gaussian()
    line = jax.tree_util.Partial(affine, np.ones(2))
    far = lambda unit: jk.learn(k, x / unit, unit * y, mean=line)(20.0 / unit) / unit
    assert abs(far(unit) - far(1.0)) < 0.05 and abs(far(1.0) - 65) < 10


def affine(p, x):
    return p[0] * x + p[1]


def test_batches_start_in_the_units_of_the_data(rng):
    x = rng.uniform(-2, 2, 60)
    model = jk.learn(
        1.0 * jk.gaussian(), 1e-4 * x, np.sin(2 * x) + 0.1 * rng.normal(size=60), batch_size=20
    )
    assert rmse(model.predict(1e-4 * x), np.sin(2 * x)) < 0.07
