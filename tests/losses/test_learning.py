"""Losses and priors in the objectives, `learn`, `classify` and `update`."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxkern as jk
from tests.losses.laplace import DENSITIES, Laplace, targets

pytestmark = pytest.mark.end_to_end

X, NEW = np.random.default_rng(0).uniform(0, 6, 60), np.linspace(0.2, 5.8, 50)
K = 2.0 * jk.matern(2.5)
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
rmse = lambda model: np.sqrt(np.mean((model.predict(NEW) - np.sin(NEW)) ** 2))


@pytest.mark.parametrize(
    ("name", "trend"), [("logistic", 0), slow("poisson", None), slow("softmax", 0)]
)
def test_leave_one_out_takes_one_newton_step_towards_the_refit(name, trend, rng):
    X, weights = np.linspace(0, 6, 40), np.resize([1.0, 2.0], 40)
    y = targets(name, rng, np.sin(X), weights)
    options = {"loss": getattr(jk.losses, name)(), "trend": trend}
    cost = DENSITIES[name] if name != "poisson" else lambda f, y, w: w * (np.exp(f) - y * f)
    score = lambda f: (
        np.sum(cost(np.reshape(f, (40, -1)), y.reshape(40, -1), weights[:, None])) / 40
    )
    basis = {} if trend is None else {"basis": lambda X: np.ones((len(X), 1))}
    truth = Laplace(name, K, X, y, weights, **basis)
    found = jk.objectives.leave_one_out(K, X, y, 1.0, weights=weights, **options)
    np.testing.assert_allclose(found, score([truth.left_out(i) for i in range(40)]), rtol=1e-6)

    without = lambda i: jk.ridge(K, X, y, 1.0, weights=weights * (np.arange(40) != i), **options)
    refitted, seen = score([without(i)(X[i]) for i in range(40)]), score(truth.at(X)[0])
    assert abs(found - refitted) < 0.25 * (refitted - seen)


def test_holdout_scores_by_the_loss(rng):
    y, options = targets("logistic", rng, np.sin(X), 1), {"loss": jk.losses.logistic(), "trend": 0}
    f = jk.ridge(K, X[:40], y[:40], 2.0, **options).predict(X[40:])
    found = jk.objectives.holdout(X[40:], y[40:])(K, X[:40], y[:40], 2.0, **options)
    np.testing.assert_allclose(found, np.mean(np.logaddexp(0, f) - y[40:] * f))
    with pytest.raises(jk.InputError, match="for squares"):
        jk.objectives.generalized_cv(K, X, y, 1.0, **options)
    with pytest.raises(jk.InputError, match="no likelihood"):
        jk.objectives.negative_log_likelihood(K, X, y, 1.0, loss=jk.losses.hinge())


@pytest.mark.slow
def test_student_t_shrugs_off_gross_outliers():
    errors = []
    for seed in range(5):
        x = (rng := np.random.default_rng(seed)).uniform(0, 6, 200)
        clean = np.sin(x) + 0.1 * rng.normal(size=200)
        y = clean + (np.arange(200) < 10) * rng.choice([-1, 1], 200) * rng.uniform(5, 20, 200)
        robust = jk.learn(1.0 * jk.gaussian(), x, y, loss=jk.losses.student_t())
        errors.append([rmse(robust), rmse(jk.learn(1.0 * jk.gaussian(), x, clean))])
        assert robust.loss.df < 3 and robust.penalty < 0.02
    robust, clean = np.mean(errors, axis=0)
    print(f"the error is {robust / clean:.3f} times that on clean data")
    assert robust < 1.2 * clean


def test_penalty_of_counts_stays_and_a_prior_is_added(rng):
    y, prior = targets("poisson", rng, np.sin(X), 1), jk.priors.log_normal(np.log(4), 0.05)
    k = 1.0 * jk.matern(2.5, jk.positive(1.0, prior=prior))
    model = jk.learn(k, X, y, loss=jk.losses.poisson())
    likelihood = jk.objectives.negative_log_likelihood(model.kernel, X, y, 1.0, loss=model.loss)
    density = stats.lognorm.logpdf(length := model.kernel.kernel.lengthscale, 0.05, scale=4)
    np.testing.assert_allclose(model.history[-1], likelihood - density, rtol=1e-9)
    assert model.penalty == 1 and 3.5 < length < 4


@pytest.mark.parametrize("solver", [None, slow(jk.solvers.Nystrom(20))], ids=str)
def test_quantile_is_learned_without_a_likelihood(solver, rng):
    x = rng.uniform(0, 6, 300)
    y = np.sin(x) + 0.3 * rng.normal(size=300)
    model = jk.learn(1.0 * jk.gaussian(0.1), x, y, loss=jk.losses.quantile(0.8), solver=solver)
    error = model.predict(NEW) - np.sin(NEW) - 0.3 * stats.norm.ppf(0.8)
    assert np.sqrt(np.mean(error**2)) < 0.1 and model.loss.smoothing < 1e-3


@pytest.mark.parametrize("name", [slow("softmax"), slow("logistic"), slow("hinge")])
def test_classify(name, rng):
    x = rng.uniform(0, 6, 2200)
    labels = targets("softmax", rng, np.sin(x), 1).argmax(axis=1)
    found = jk.classify(K, x[:200], labels[:200], loss=getattr(jk.losses, name)())
    chance = lambda p: -np.log(p[np.arange(2000), labels[200:]]).mean()
    best = special.softmax(np.outer(np.sin(x[200:]), [2, 0, -2]), axis=1)
    accuracy = lambda predicted: np.mean(predicted == labels[200:])
    assert accuracy(found.predict(x[200:])) > accuracy(best.argmax(axis=1)) - 0.03
    # The hinge estimates only whether a probability is over ½ (Lin 2002), so it loses the rest.
    guess = np.tile(np.bincount(labels) / len(labels), (2000, 1))
    bound = (chance(best) + chance(guess)) / 2 if name == "hinge" else chance(best) + 0.06
    assert chance(found.probabilities(x[200:])) < bound


@pytest.mark.slow
@pytest.mark.parametrize("solver", [jk.solvers.Vecchia(20), slow(jk.solvers.StateSpace())], ids=str)
def test_classify_is_calibrated_alike_under_each_solver(solver, rng):
    """With every neighbour Vecchia is exact, and it finds anew the mode that others reuse."""
    x = rng.uniform(0, 6, 20)
    labels, k = np.sin(x) + rng.normal(size=20) > 0, jk.fixed(2.0 * jk.matern(0.5))
    found, dense = (
        jk.classify(k, x, labels, loss=jk.losses.logistic(), solver=s).probabilities(NEW)
        for s in (solver, None)
    )
    np.testing.assert_allclose(found, dense, atol=1e-4)


def test_update_and_reserve_solve_anew(rng):
    y, options = targets("logistic", rng, np.sin(X), 1), {"loss": jk.losses.logistic(), "trend": 0}
    whole, first = (jk.ridge(K, X[:n], y[:n], 2.0, **options) for n in (60, 57))
    add = lambda model, row: (model.update(row[0][None], row[1][None]), None)
    scanned = jax.lax.scan(add, first.reserve(64), (X[57:], y[57:]))[0]
    for grown in first.update(X[57:], y[57:]), scanned:
        np.testing.assert_allclose(grown.predict(NEW), whole.predict(NEW), atol=1e-9)
        np.testing.assert_allclose(grown.variance(NEW), whole.variance(NEW), atol=1e-9)
    with pytest.raises(jk.InputError, match="room for 64 rows"):
        scanned.update(X[:5], y[:5])


def test_priors_are_scipys_and_stay_with_their_parameter():
    scale = jk.positive(2.0, prior=jk.priors.gamma(3, 0.5))
    lengths = jk.bounded([1.0, 2.0], 0.5, 5, prior=jk.priors.normal([1, 3], 2))
    k = scale * jk.gaussian(lengths)
    expected = stats.gamma.logpdf(2, 3, scale=2) + stats.norm.logpdf([1, 2], [1, 3], 2).sum()
    np.testing.assert_allclose(jk.log_prior(k), expected)
    jacobian = np.log(2 * (0.5 * 4 / 4.5) * (1.5 * 3 / 4.5))
    np.testing.assert_allclose(jk.log_prior(k, raw=True), expected + jacobian)
    moved = jk.with_parameters(k, {"scale": 1.0})
    assert jax.tree.structure(moved) == jax.tree.structure(k) and len(jax.tree.leaves(k)) == 2
    assert jk.log_prior(jk.fixed(k)) == 0
    with pytest.raises(jk.InputError, match="log_prob"):
        jk.positive(1.0, prior=2.0)


def test_prior_on_the_penalty_and_other_objectives(rng):
    y, penalty = (
        np.sin(X) + 0.1 * rng.normal(size=60),
        jk.positive(0.1, prior=jk.priors.gamma(1e4, 2e4)),
    )
    assert 0.48 < jk.learn(K, X, y, penalty, steps=30).penalty < 0.5
    with pytest.warns(UserWarning, match="ignores them"):
        jk.learn(K, X, y, penalty, objective=jk.objectives.leave_one_out, steps=0)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [133, 1000])
def test_a_quantile_of_a_line_is_learned_in_float32(rows, rng, x64_off):
    """The best amplitude is infinite here, and the last solve has the sharpest corner."""
    x, loss = rng.uniform(2, 58, rows), jk.losses.quantile(0.9)
    y = x + rng.normal(size=rows)
    model = jk.learn(500.0 * jk.matern(2.5, 8.0), x, y, loss=loss)
    assert abs(np.mean(y < model.predict(x)) - 0.9) < 0.03
    assert np.mean(np.abs(model.predict(x) - x - 1.2816)) < 0.35


@pytest.mark.slow
def test_separable_classes_are_learned_under_the_hinge_in_float32(rng, x64_off):
    x, new = rng.uniform(-3, 3, 300), np.array([-2.0, -0.3, 0.3, 2.0])
    model = jk.learn(1e4 * jk.matern(2.5, 8.0), x, x > 0, loss=jk.losses.hinge())
    np.testing.assert_array_equal(np.sign(model.predict(new)), np.sign(new))


@pytest.mark.slow
def test_a_quantile_far_from_the_mean_is_told_of_in_float32(rng, x64_off):
    x = rng.uniform(2, 58, 133)
    f = 1000 + np.sin(x / 8)
    given, loss = (
        (1.0 * jk.matern(2.5, 8.0), x, f + 0.1 * rng.normal(size=133)),
        jk.losses.quantile(0.5),
    )
    with pytest.warns(jk.PrecisionWarning, match="far from the prior mean"):
        jk.learn(*given, loss=loss)
    assert np.std(jk.learn(*given, loss=loss, mean=1000.0).predict(x) - f) < 0.06
