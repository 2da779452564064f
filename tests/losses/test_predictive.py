"""The distributions of new observations, against SciPy's adaptive quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxkern as jk
from jaxkern._points.precision import cast
from tests.losses.laplace import targets

MEANS = np.array([0.3, -4.0, 2.0, 6.0, 1.0, 13.0])
DEVIATIONS = np.array([0.5, 3.0, 0.01, 0.2, 2.5, 0.002])


def of(loss, deviations=DEVIATIONS, penalty=1.0):
    return loss.predictive(jnp.array(MEANS), jnp.array(deviations**2), jnp.array(penalty))


def averaged(fn, *values, deviations=DEVIATIONS):
    """The mean of `fn(f, value)` over each normal f."""
    z = np.linspace(-12, 12, 200_001)[:, None]
    return integrate.trapezoid(fn(MEANS + deviations * z, *values) * stats.norm.pdf(z), z, axis=0)


def test_logistic():
    found, expected = (
        of(jk.losses.logistic(), 10 * DEVIATIONS),
        averaged(special.expit, deviations=10 * DEVIATIONS),
    )
    np.testing.assert_allclose(found.mean, expected, rtol=1e-8)
    y = np.resize([1, 0], 6)
    np.testing.assert_allclose(
        found.log_prob(y), np.log(np.where(y, expected, 1 - expected)), rtol=1e-6
    )
    np.testing.assert_array_equal(found.quantile(0.4), expected > 0.6)


def test_poisson():
    found, y = of(jk.losses.poisson()), np.array([0, 40, 7, 300, 0, 443_000])
    mass = averaged(lambda f: stats.poisson.pmf(y, np.exp(f)))
    np.testing.assert_allclose(found.log_prob(y), np.log(mass), atol=1e-6)
    np.testing.assert_allclose(found.mean, averaged(np.exp), rtol=1e-8)
    second = averaged(lambda f: np.exp(f) + np.exp(2 * f))
    np.testing.assert_allclose(found.variance, second - found.mean**2, rtol=1e-6)
    for level in 0.025, 0.9:
        count = np.asarray(found.quantile(level))
        below, at = (
            averaged(lambda f, n: stats.poisson.cdf(n, np.exp(f)), n) for n in (count - 1, count)
        )
        assert np.all(below < level + 1e-5) and np.all(at > level - 1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_quantiles_of_counts_at_a_known_rate_are_scipys(dtype):
    logs = np.linspace(-5, 11, 200, dtype=dtype)
    found = jk.losses.poisson().predictive(jnp.array(logs), 0 * logs, jnp.ones((), dtype))
    cdf = stats.poisson(np.exp(logs.astype(float))).cdf
    slack = 1e-5 if dtype == "float64" else 2e-4
    for level in 0.001, 0.5, 0.975:
        count = np.asarray(found.quantile(level), float)
        assert np.all(cdf(count - 1) < level + slack) and np.all(cdf(count) > level - slack)


@pytest.mark.parametrize("df", [1.0, 4.0, 1e5])
def test_student(df):
    found, noise = of(jk.losses.student_t(df), penalty=0.04), stats.t(df, scale=0.2)
    y = MEANS + np.array([0.1, 3, -0.5, 2, -9, 1]) * (1 if df > 9 else 100 / df)
    np.testing.assert_allclose(
        found.log_prob(y), np.log(averaged(lambda f: noise.pdf(y - f))), atol=1e-6
    )
    for end, level in zip(found.interval(0.9), (0.05, 0.95), strict=True):
        np.testing.assert_allclose(
            averaged(lambda f, end: noise.cdf(end - f), np.asarray(end)), level, atol=1e-7
        )
    np.testing.assert_allclose(found.variance, DEVIATIONS**2 + (noise.var() if df > 2 else np.inf))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-4)])
def test_quantiles_of_student_noise_alone_are_scipys(dtype, tolerance):
    zero = jnp.zeros(1, dtype)
    for df in 0.7, 2.0, 30.0, 1e5:
        found = cast(jk.losses.student_t(df), zero.dtype).predictive(zero, zero, zero[0] + 4)
        for level in 1e-5, 0.3, 0.5, 0.975:
            expected = stats.t.ppf(level, df, scale=2)
            np.testing.assert_allclose(found.quantile(level), expected, tolerance, tolerance)


def test_softmax(rng):
    x = np.linspace(0, 6, 30)
    model = jk.ridge(
        4.0 * jk.gaussian(), x, targets("softmax", rng, np.sin(x), 1), 1.0, loss=jk.losses.softmax()
    )
    new = np.array([1.0, 4.5, 9.0])
    expected = special.softmax(model.sample(new, 200_000), axis=2).mean(axis=0)
    np.testing.assert_allclose(model.predictive(new).mean, expected, atol=4e-3)
    np.testing.assert_allclose(
        model.predictive(new).log_prob(np.eye(3)), np.log(np.diag(expected)), atol=0.02
    )


def test_squares_and_refusals():
    model = jk.ridge(jk.gaussian(), [0, 1], [[1, 2], [3, 5]], 0.3)
    found, y = model.predictive([0.5]), np.array([[0.0, 4.0]])
    truth = stats.norm(model.predict([0.5]), np.sqrt(model.variance([0.5]) + 0.3))
    np.testing.assert_allclose(found.interval(), truth.interval(0.95))
    np.testing.assert_allclose(found.log_prob(y), truth.logpdf(y).sum(axis=1))
    for ask, message in [
        (lambda: found.interval(95), "between 0 and 1"),
        (lambda: found.log_prob([1.0]), "shape"),
        (lambda: of(jk.losses.poisson()).log_prob(-np.ones(6)), "Row 0 of y"),
        (lambda: jk.ridge(jk.gaussian(), [0, 1], [1, 2], [1, 2]).predictive([0]), "one penalty"),
    ]:
        with pytest.raises(jk.InputError, match=message):
            ask()


@pytest.mark.halved
@pytest.mark.parametrize(
    "name", ["squared", "student_t", pytest.param("poisson", marks=pytest.mark.slow)]
)
def test_intervals_cover_data_from_the_model(name, rng):
    k, covered = jk.matern(2.5), []
    for _ in range(30):
        x = rng.uniform(0, 10, 260)
        f = rng.multivariate_normal(np.full(260, 5.0), jk.gram(k, x), method="eigh")
        noise = {"squared": rng.normal(size=260), "student_t": rng.standard_t(4, 260)}
        y, penalty = (f + 0.3 * noise[name], 0.09) if name in noise else (rng.poisson(np.exp(f)), 1)
        model = jk.ridge(k, x[:60], y[:60], penalty, mean=5.0, loss=getattr(jk.losses, name)())
        low, high = model.predictive(x[60:]).interval(0.9)
        covered.append(np.mean((low <= y[60:]) & (y[60:] <= high)))
    print(f"the 90% intervals cover {np.mean(covered):.1%}")
    assert 0.885 < np.mean(covered) < 0.925


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
@pytest.mark.parametrize("loss, inflation", [(None, 1), (jk.losses.student_t(4), 2)])
def test_the_noise_of_a_new_row_is_the_penalty_over_its_weight(loss, inflation, shape, rng):
    x, weights = np.arange(3.0), np.array([1, 4, 0.5])
    model = jk.ridge(jk.gaussian(), x, rng.normal(size=shape), 0.1, loss=loss)
    noise = model.predictive(x, weights=weights).variance - model.variance(x)
    np.testing.assert_allclose(noise.T, np.broadcast_to(inflation * 0.1 / weights, shape[::-1]))
    with pytest.raises(jk.InputError, match="positive"):
        model.predictive(x, weights=[1, 0, 1])


def test_a_loss_or_a_prior_in_the_wrong_place_is_explained():
    x, counts = [0.0, 1.0], [1, 2]
    with pytest.raises(jk.InputError, match="whole numbers of trials"):
        jk.ridge(jk.gaussian(), x, [0, 1], 1.0, loss=jk.losses.logistic()).predictive(
            x, weights=1.5
        )
    with pytest.raises(jk.InputError, match="give that loss to learn"):
        jk.objectives.holdout(x, counts, loss=jk.losses.poisson())
    with pytest.raises(jk.InputError, match=r"jk\.positive"):
        jk.learn(jk.gaussian(), x, counts, jk.priors.gamma(2, 1))
