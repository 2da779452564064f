"""The likelihoods with parameters, against SciPy and statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import jaxkern as jk
from jaxkern._data.arguments import as_problem

distributions = pytest.importorskip("numpyro.distributions")
NOTHING = jk.fixed(1e-12) * jk.constant()  # Beside a trend, that leaves a generalised linear model.
CUTS = np.array([-1.0, 0.5, 1.0])


def ordinal_at(f):
    return stats.rv_discrete(values=(range(4), np.diff([0, *expit(CUTS - f), 1])))


def binomial_at(f, trials):
    return stats.binom(trials, expit(f))


def counts_at(f, w, dispersion=0.3):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * w * np.exp(f)))


def over_normal(fn, mean, variance):
    nodes = np.linspace(-9, 9, 4001)
    return fn(mean + np.sqrt(variance) * nodes) @ stats.norm.pdf(nodes) * (nodes[1] - nodes[0])


DISCRETE = {
    "negative_binomial": (jk.losses.negative_binomial(0.3), counts_at),
    "poisson": (jk.losses.poisson(), lambda f, w: stats.poisson(w * np.exp(f))),
    "logistic": (jk.losses.logistic(), binomial_at),
}


def predictive(loss, mean, variance, weight=1.0):
    return loss.weighted_predictive(*(jnp.array([v], float) for v in (mean, variance, 1, weight)))


@pytest.mark.halved
@pytest.mark.parametrize("name", DISCRETE)
@given(st.floats(-3, 5), st.sampled_from([0.0, 1e-3, 0.3, 2.0]), st.sampled_from([1, 7, 300]))
def test_rates_and_proportions_have_the_distribution_of_their_counts(name, mean, variance, w):
    loss, at = DISCRETE[name]
    found, average = predictive(loss, mean, variance, w), lambda g: over_normal(g, mean, variance)
    expected = average(lambda f: at(f, w).mean()) / w
    square = average(lambda f: at(f, w).var() + at(f, w).mean() ** 2) / w**2
    np.testing.assert_allclose(found.mean, expected, rtol=1e-6)
    np.testing.assert_allclose(found.variance, square - expected**2, rtol=1e-5)
    for level in 0.01, 0.5, 0.95:
        count = round(float(found.quantile(level)[0]) * w)
        below, up_to = (average(lambda f, c=c: at(f, w).cdf(c)) for c in (count - 1, count))
        assert below - 2e-4 < level <= up_to + 2e-4
        if variance < 0.1 or count < 1000:  # Else the oracle's nodes are too coarse.
            mass = average(lambda f, c=count: at(f, w).pmf(c))
            np.testing.assert_allclose(found.log_prob([count / w]), np.log(mass), atol=1e-5)


@given(st.floats(-8, 8), st.sampled_from([0.0, 0.01, 2.0]), st.sampled_from([0.2, 3.0, 100.0]))
def test_the_gamma_predictive(mean, variance, shape):
    found = predictive(jk.losses.gamma(shape / 2), mean, variance, 2.0)
    at = lambda f: stats.gamma(shape, scale=np.exp(f) / shape)
    average = lambda fn: over_normal(fn, mean, variance)
    square = average(lambda f: at(f).var() + np.exp(2 * f))
    np.testing.assert_allclose(found.variance + found.mean**2, square, rtol=1e-6)
    for level in 0.01, 0.5, 0.99:
        y = float(found.quantile(level)[0])
        assert average(lambda f, y=y: at(f).cdf(y)) == pytest.approx(level, abs=2e-4)
        density = average(lambda f, y=y: at(f).pdf(y))
        np.testing.assert_allclose(found.log_prob([y]), np.log(density), atol=1e-5)


@given(st.floats(-6, 6), st.sampled_from([0.0, 0.5, 50.0]))
def test_the_ordinal_predictive(mean, variance):
    found = predictive(jk.losses.ordinal(4, cuts=CUTS), mean, variance)
    cumulative = np.array([over_normal(lambda f, c=c: expit(c - f), mean, variance) for c in CUTS])
    p = np.diff([0, *cumulative, 1])
    np.testing.assert_allclose(found.probabilities[0], p, atol=1e-6)
    np.testing.assert_allclose(found.mean, p @ np.arange(4), atol=1e-5)
    for level in 0.1, 0.8:
        assert found.quantile(level)[0] == np.sum(cumulative < level)


def test_an_interval_keeps_its_far_tail_in_float32(x64_off):
    model = jk.ridge(jk.gaussian(), [0.0], [0.0], 1.0)
    low, high = model.predictive([100.0]).interval(1 - 1e-9)
    np.testing.assert_allclose([-low[0], high[0]], np.sqrt(2) * stats.norm.isf(5e-10), rtol=1e-5)


def cases(rng):
    """For each likelihood: the loss, targets, weights, and the log density at f by SciPy."""
    x, w = np.linspace(-1, 1, 25), rng.integers(1, 4, 25) * 1.0
    counts, waits = counts_at(x, w).rvs(random_state=1), rng.gamma(2, np.exp(x) / 2)
    levels, seen = np.digitize(2 * x + rng.logistic(size=25), CUTS), x + rng.normal(size=25)
    low = np.where(
        seen < -1, -np.inf, np.where(seen > 0.3, np.minimum(seen // 0.3 * 0.3, 1.2), seen)
    )
    high = np.where(
        seen < -1, -1, np.where(seen > 1.5, np.inf, np.where(seen > 0.3, low + 0.3, seen))
    )
    noise = lambda f: stats.norm(f, w**-0.5)
    chance = lambda f: np.where(
        low < high, noise(f).cdf(high) - noise(f).cdf(low), noise(f).pdf(low)
    )
    of_level = lambda f: np.log([ordinal_at(v).pmf(c) for v, c in zip(f, levels, strict=True)])
    gumbel = jk.losses.from_distribution(distributions.Gumbel, scale=jk.positive(0.8))
    losses = {
        "negative_binomial": (
            jk.losses.negative_binomial(0.3),
            counts / w,
            lambda f: counts_at(f, w).logpmf(counts),
        ),
        "gamma": (
            jk.losses.gamma(2.0),
            waits,
            lambda f: stats.gamma.logpdf(waits, 2 * w, scale=np.exp(f) / (2 * w)),
        ),
        "ordinal": (jk.losses.ordinal(4, cuts=CUTS), levels, lambda f: w * of_level(f)),
        "censored": (jk.losses.censored(), np.c_[low, high], lambda f: np.log(chance(f))),
        "own": (gumbel, seen, lambda f: w * stats.gumbel_r.logpdf(seen, f, 0.8)),
    }
    return x, w, losses


NAMES = ["negative_binomial", "gamma", "ordinal", "censored", "own"]


@pytest.mark.halved
@pytest.mark.end_to_end
@pytest.mark.parametrize("name", NAMES)
def test_the_marginal_likelihood_is_that_of_laplace(name, rng):
    x, w, losses = cases(rng)
    (loss, y, log_density), K = losses[name], np.asarray(jk.gram(k := jk.matern(1.5), x))
    root = np.linalg.cholesky(K)
    cost = lambda z: z @ z / 2 - log_density(root @ z).sum()
    slopes = lambda f: (log_density(f + 1e-4) - log_density(f - 1e-4)) / 2e-4
    z = scipy.optimize.root(lambda z: z - root.T @ slopes(root @ z), 0 * x).x
    curvature = (slopes(root @ z - 1e-3) - slopes(root @ z + 1e-3)) / 2e-3
    expected = cost(z) + np.linalg.slogdet(np.eye(len(x)) + curvature[:, None] * K)[1] / 2
    found = jk.objectives.negative_log_likelihood(k, x, y, 1.0, weights=w, loss=loss)
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES[:4])
def test_a_model_is_saved_and_grows(name, rng, tmp_path):
    x, w, losses = cases(rng)
    loss, y, _ = losses[name]
    model = jk.ridge(jk.matern(1.5), x[:20], y[:20], 1.0, weights=w[:20], loss=loss)
    jk.save(tmp_path / "model.npz", model)
    loaded = jk.load(tmp_path / "model.npz")
    assert repr(loaded.loss) == repr(loss)
    np.testing.assert_allclose(loaded.predictive(x).log_prob(y), model.predictive(x).log_prob(y))
    whole = jk.ridge(jk.matern(1.5), x, y, 1.0, weights=w, loss=loss)
    np.testing.assert_allclose(
        loaded.update(x[20:], y[20:], weights=w[20:]).variance(x), whole.variance(x)
    )


@pytest.mark.slow
def test_linear_models_are_those_of_statsmodels(rng):
    sm = pytest.importorskip("statsmodels.api")
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    x, w = rng.normal(size=2000), rng.uniform(0.5, 3, 2000)
    design, options = sm.add_constant(x), {"trend": 1, "steps": 100}
    counts = counts_at(1 + x / 2, w).rvs(random_state=0)
    model = jk.learn(
        NOTHING, x, counts / w, weights=w, loss=jk.losses.negative_binomial(), **options
    )
    theirs = sm.NegativeBinomial(counts, design, exposure=w).fit(disp=0).params
    np.testing.assert_allclose([*model.trend_weights, model.loss.dispersion], theirs, rtol=0.01)

    waits = rng.gamma(3 * w, np.exp(1 + x / 2) / (3 * w))
    model = jk.learn(NOTHING, x, waits, weights=w, loss=jk.losses.gamma(), **options)
    theirs = sm.GLM(waits, design, sm.families.Gamma(sm.families.links.Log()), var_weights=w).fit()
    np.testing.assert_allclose(model.trend_weights, theirs.params, rtol=1e-6)
    assert model.loss.shape == pytest.approx(3, rel=0.1)

    levels = np.digitize(x + rng.logistic(size=2000), CUTS)
    model = jk.learn(NOTHING, x, levels, loss=jk.losses.ordinal(4), **options)
    theirs = (ordered := OrderedModel(levels, x[:, None], distr="logit")).fit(method="bfgs", disp=0)
    cuts, (intercept, slope) = (
        ordered.transform_threshold_params(theirs.params),
        model.trend_weights,
    )
    assert model.loss.cuts[0] == 0
    np.testing.assert_allclose(
        [slope, *model.loss.cuts - intercept], [theirs.params[0], *cuts[1:-1]], atol=0.01
    )


@pytest.mark.slow
def test_censoring_far_from_zero_in_float32(rng, x64_off):
    x = rng.uniform(0, 6, 200)
    truth = 1000 + 30 * np.sin(x)
    seen = truth + 3 * rng.normal(size=200)
    y = np.c_[np.minimum(seen, 1020), np.where(seen > 1020, np.inf, seen)]
    model = jk.learn(1.0 * jk.gaussian(), x, y, loss=jk.losses.censored(), trend=0)
    assert model.penalty == pytest.approx(9, rel=0.3)
    low, high = model.predictive(x).interval(0.9)
    assert 0.85 < np.mean((low < seen) & (seen < high)) < 0.97


def test_a_distribution_of_ones_own_predicts_as_the_built_in_one():
    own = jk.losses.from_distribution(lambda f: distributions.Poisson(jnp.exp(f)))
    mean, variance = np.array([0.0, 3.0]), np.array([1.0, 0.1])
    found, expected = (
        loss.predictive(mean, variance, jnp.ones(())) for loss in (own, DISCRETE["poisson"][0])
    )
    np.testing.assert_allclose(found.variance, expected.variance, rtol=1e-6)
    np.testing.assert_allclose(found.log_prob([4, 12]), expected.log_prob([4, 12]), rtol=1e-6)
    np.testing.assert_allclose(found.interval(0.8), expected.interval(0.8), atol=1)


def test_a_missing_member_of_a_distribution_is_named():
    class Bare:
        def __init__(self, f):
            self.log_prob = lambda y: -((y - f) ** 2)

    with pytest.raises(jk.InputError, match="Bare, which has no mean"):
        _ = predictive(jk.losses.from_distribution(Bare), 0, 1).mean


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (jk.losses.negative_binomial(), [1, 2, -1]),
        (jk.losses.gamma(), [1.0, 2.0, 0.0]),
        (jk.losses.ordinal(3), [0, 2, 3]),
        (jk.losses.ordinal(3), [0, 2, 0.5]),
        (jk.losses.censored(), [[0, 1], [0, np.inf], [2, 1]]),
        (jk.losses.censored(), [[0, 1], [0, np.inf], [np.nan, 1]]),
        (jk.losses.censored(), [[0, 1], [0, np.inf], [-np.inf, np.inf]]),
        (jk.losses.from_distribution(lambda f: distributions.LogNormal(f)), [1.0, 2.0, -1.0]),
    ],
)
def test_a_bad_target_is_named_by_its_row(loss, y):
    with pytest.raises(jk.InputError, match="Row 2 of y"):
        jk.ridge(jk.gaussian(), [0, 1, 2], y, 1.0, loss=loss)


def test_the_censored_loss_keeps_its_curvature_far_from_the_data(x64_off):
    loss, y = jk.losses.censored(), jnp.array([[0.0, jnp.inf]])
    cost = lambda f: loss.formula(f.reshape(1, 1), y).sum()
    curvatures = jax.jit(jax.vmap(jax.hessian(cost)))(jnp.array([-1000.0, -9.0, -7.0]))
    np.testing.assert_allclose(curvatures, [1, 0.98849, 0.98174], atol=1e-3)


def test_only_a_trend_that_has_an_intercept_takes_over_the_first_cut():
    loss, x = jk.losses.ordinal(3, cuts=[-3, -1]), np.arange(1.0, 7)
    cuts = lambda trend: as_problem(jk.gaussian(), x, x % 3, 1.0, loss=loss, trend=trend).loss.cuts
    np.testing.assert_allclose([cuts(0), cuts(lambda x: x[None])], [[0, 2], [-3, -1]])


@pytest.mark.slow
@pytest.mark.end_to_end
def test_open_ends_are_held_out_and_lie_on_grids():
    ends = np.array([[[0.5, np.inf], [1, 1]], [[-np.inf, 0], [np.nan, np.nan]]])
    X, k = (
        jk.grid([0.0, 1], [0.0, 1], observed=~np.isnan(ends[..., 0])),
        jk.tensor(*[jk.gaussian()] * 2),
    )
    model = jk.ridge(k, X, ends, 0.25, loss=(loss := jk.losses.censored()))
    found, logs = model.predictive(X), model.predictive(X).log_prob(ends)
    assert logs[1, 1] == 0
    np.testing.assert_allclose(
        logs[1, 0], stats.norm.logcdf(0, found.mean[1, 0], found.variance[1, 0] ** 0.5)
    )
    at_mode = stats.norm(model.predict(X).ravel()[:3], 0.5)
    expected = -(at_mode.logsf(0.5)[0] + at_mode.logpdf(1)[1] + at_mode.logcdf(0)[2]) / 3
    np.testing.assert_allclose(
        jk.objectives.holdout(X, ends)(k, X, ends, 0.25, loss=loss), expected
    )
