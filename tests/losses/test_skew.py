"""The posterior that is corrected for skew, against samplers and against its own definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxkern as jk
from bench import calibration

X = np.r_[np.linspace(-3, -0.5, 10), np.linspace(0.5, 3, 10)]
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
def test_separable_classes_get_the_probabilities_of_a_sampler():
    model = jk.ridge(400 * jk.gaussian(2.0), X, X > 0, 1.0, loss=jk.losses.logistic())
    expected, z = [0.93, 0.999, 0.98], np.array([0.5, 1.5, 3.0])
    np.testing.assert_allclose(model.predictive(z).mean, expected, atol=0.015)
    for draws in model.sample(z, 4000), jax.vmap(model.sample_paths(4000), out_axes=1)(z):
        np.testing.assert_allclose(jax.nn.sigmoid(draws).mean(axis=0), expected, atol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("amplitude", [25.0, 1000.0])
def test_a_run_of_zeros_has_a_rate_near_zero(amplitude, x64_off):
    x = np.linspace(0, 6, 40)
    model = jk.ridge(amplitude * jk.gaussian(), x, 20 * (x > 3), 1.0, loss=jk.losses.poisson())
    rates = model.predictive([0.5, 5.0]).mean
    assert rates[0] < 0.02 and rates[1] == pytest.approx(20, rel=0.1)
    assert amplitude > 25 or rates[0] > 0.01  # A sampler gives 0.015.


@pytest.mark.slow
@pytest.mark.end_to_end
def test_dispersed_counts_that_are_all_zero_have_a_mean_near_zero():
    model = jk.learn(1.0 * jk.constant(), X, 0 * X, loss=jk.losses.negative_binomial())
    f, dispersion = np.linspace(-200, 0, 2001), float(model.loss.dispersion)
    zeros = stats.nbinom.pmf(0, 1 / dispersion, 1 / (1 + dispersion * np.exp(f))) ** len(X)
    posterior = zeros * stats.norm.pdf(f, 0, np.sqrt(model.kernel.scale))
    ratio = model.predictive([0.0]).mean[0] / np.average(np.exp(f), weights=posterior)
    assert 1 / 3 < ratio < 3


@pytest.mark.slow
def test_counts_near_a_million_are_covered_in_float32(rng, x64_off):
    x = rng.uniform(0, 6, 400)
    y = rng.poisson(1e6 * np.exp(0.3 * np.sin(x)))
    model = jk.ridge(jk.gaussian(), x[:200], y[:200], 1.0, loss=jk.losses.poisson(), trend=0)
    low, high = model.predictive(x[200:]).interval(0.9)
    assert np.mean((low <= y[200:]) & (y[200:] <= high)) > 0.85
    assert np.mean(high - low) < 2 * 3290  # That of the counts alone.


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("name", "solver"),
    [
        ("gumbel", "Cholesky"),
        slow("softmax", "Nystrom"),
        *(slow(name, "Cholesky") for name in calibration.LIKELIHOODS[:-1]),
        *(slow("logistic", solver) for solver in calibration.SOLVERS[1:]),
    ],
)
def test_intervals_cover_and_densities_are_a_samplers(name, solver):
    pytest.importorskip("numpyro")
    # The gap under censoring is so near the bound that three draws cannot tell them apart.
    draws = calibration.DRAWS if name == "censored" else 3
    ((_, covered, _, _, gap),) = calibration.measure(name, [solver], draws=draws)
    assert abs(gap) < 0.02 and 0.83 < covered < 0.95  # Three draws leave it uncertain by 0.02.


def test_only_the_mode_is_compiled_for_a_prediction():
    fitted = lambda a: jk.ridge(a * jk.gaussian(), X, X > 0, 1.0, loss=jk.losses.logistic())
    lengths = [
        jax.jit(lambda a, ask=ask: ask(fitted(a), X)).lower(9.0).as_text().count("stablehlo.while")
        for ask in (jk.Model.predict, jk.Model.variance)
    ]
    assert lengths[0] < lengths[1] / 2


@pytest.mark.slow
@pytest.mark.end_to_end
def test_many_rows_to_a_centre_are_corrected_only_if_they_are_one_sided(rng):
    x = rng.uniform(-3, 3, 4000)
    options = {"loss": jk.losses.poisson(), "solver": jk.solvers.Nystrom(np.linspace(-3, 3, 15))}
    for rates, is_corrected in (np.full(4000, 5.0), False), (5.0 * (x > 0), True):
        model = jk.ridge(
            0.1 ** (not is_corrected) * 25 * jk.gaussian(), x, rng.poisson(rates), 1.0, **options
        )
        at_mode = jnp.exp(model.predict([-2.0]) + model.variance([-2.0]) / 2)
        assert np.allclose(model.predictive([-2.0]).mean, at_mode, rtol=1e-6) != is_corrected


@pytest.mark.slow
@pytest.mark.end_to_end
def test_students_scale_does_not_fall_to_zero_under_a_rough_kernel():
    for rng in map(np.random.default_rng, range(4)):
        points = rng.uniform(-2, 2, (100, 5))
        y = np.sin(2 * points[:, 0]) + points[:, 4] / 2 + 0.3 * rng.standard_t(4, 100)
        assert jk.learn(1.0 * jk.matern(1.5), points, y, loss=jk.losses.student_t()).penalty > 0.01
