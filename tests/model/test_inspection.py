"""`summary`, `leave_one_out` and `component`, against dense formulas and refitting."""

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import strategies

import jaxkern as jk

RNG, ROWS = np.random.default_rng(0), 30
X, NEW = np.sort(RNG.uniform(0, 6, ROWS)), np.array([0.5, 3.3, 7.0])
Y, WEIGHTS = np.sin(2 * X) + 0.3 * X + 0.2 * RNG.normal(size=ROWS), RNG.uniform(0.5, 2, ROWS)
K, H = 1.0 * jk.matern(1.5) + 0.5 * jk.matern(0.5, 3.0), np.column_stack([X**0, X])
SOLVERS = [
    jk.solvers.Cholesky(),
    *(
        pytest.param(solver, marks=pytest.mark.slow)
        for solver in (jk.solvers.Eigen(), jk.solvers.StateSpace(), jk.solvers.ConjugateGradient())
    ),
]


def solved(k=K, weights=WEIGHTS, **options):
    return jk.ridge(k, X, Y, 0.1, weights=weights, trend=1, **options)


def dense(k):
    """The covariance of y, that of the trend's weights, and the inverse beside the trend."""
    inverse = np.linalg.inv(whole := np.asarray(jk.gram(k, X)) + np.diag(0.1 / WEIGHTS))
    spread = np.linalg.inv(H.T @ inverse @ H)
    return whole, spread, inverse - inverse @ H @ spread @ H.T @ inverse


@hypothesis.given(strategies.integers(0, ROWS - 1), strategies.integers(0, ROWS - 1))
def test_leave_one_out_equals_refitting(row, absent):
    weights = WEIGHTS * (np.arange(ROWS) != absent)
    found = solved(weights=weights).leave_one_out()
    rest = solved(weights=weights * (np.arange(ROWS) != row))
    wanted = rest.predictive(X, weights=np.where(weights, weights, 1))
    np.testing.assert_allclose(found.mean[row], wanted.mean[row], rtol=0, atol=1e-10)
    np.testing.assert_allclose(found.variance[row], wanted.variance[row], rtol=0, atol=1e-10)


@pytest.mark.slow
@pytest.mark.end_to_end
def test_leave_one_out_of_counts_is_near_refitting():
    rates, options = np.round(WEIGHTS * np.exp(2 + Y)) / WEIGHTS, {"loss": jk.losses.poisson()}
    fit = lambda weights: jk.ridge(K, X, rates, 1.0, weights=weights, mean=2.0, **options)
    found = fit(WEIGHTS).leave_one_out()
    for row in 0, 11:
        wanted = fit(WEIGHTS * (np.arange(ROWS) != row)).predictive(X, weights=WEIGHTS)
        np.testing.assert_allclose(found.mean[row], wanted.mean[row], rtol=0.05)
        np.testing.assert_allclose(found.variance[row], wanted.variance[row], rtol=0.12)


@pytest.mark.halved
@pytest.mark.parametrize(
    ("k", "solver"),
    [
        (
            2.0 * (jk.polynomial(3) + jk.from_features(jk.features.fourier(jk.gaussian(), 4, 1))),
            None,
        ),
        (K, jk.solvers.Cholesky()),
        *(pytest.param(K, each.values[0], marks=each.marks) for each in SOLVERS[1:]),
        pytest.param(K, jk.solvers.Nystrom(X), marks=pytest.mark.slow),
    ],
)
def test_components(k, solver):
    model, inverse = solved(k, solver=solver), dense(k)[2]
    for term in map(model.component, (0, -1)):
        cross = np.asarray(jk.gram(term.kernel, NEW, X))
        covariance = jk.gram(term.kernel, NEW) - cross @ inverse @ cross.T
        np.testing.assert_allclose(term.predict(NEW), cross @ inverse @ Y, atol=1e-4)
        np.testing.assert_allclose(term.variance(NEW), np.diag(covariance), 1e-6, 1e-4)
    np.testing.assert_allclose(term.covariance(NEW), covariance, 1e-6, 1e-4)
    total = sum(model.component(i).predict(NEW) for i in (0, 1))
    np.testing.assert_allclose(
        total + np.polyval(model.trend_weights[::-1], NEW), model.predict(NEW)
    )
    with pytest.raises(jk.InputError, match="terms 0 to 1"):
        model.component(2)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_summary_equals_the_dense_formulas(solver):
    found, (whole, spread, inverse) = jk.summary(solved(solver=solver)), dense(K)
    plain = scipy.stats.multivariate_normal(H @ found.trend_weights, whole).logpdf(Y)
    np.testing.assert_allclose(found.trend_errors, np.diag(spread) ** 0.5, rtol=1e-4)
    np.testing.assert_allclose(found.log_likelihood, plain, rtol=1e-5)
    np.testing.assert_allclose(found.degrees_of_freedom, ROWS - np.diag(inverse) @ (0.1 / WEIGHTS))
    assert list(found.standard_errors) == [*jk.parameters(K), "penalty"]
    assert "do not maximise" in found.notes[0]


@pytest.mark.end_to_end
def test_standard_errors_equal_finite_differences():
    prior = jk.priors.gamma(3.0, 30.0)
    k = 1.0 * jk.matern(1.5, jk.bounded(1.0, 0.1, 5.0))
    found = jk.summary(jk.learn(k, X, Y, jk.positive(0.1, prior=prior), trend=1))

    def cost(values):
        own = values[0] * jk.matern(1.5, values[1])
        misfit = jk.objectives.negative_log_likelihood(own, X, Y, values[2], trend=1)
        return misfit - prior.log_prob(values[2])

    best = np.array(list(found.parameters.values()))
    steps = np.diag(1e-3 * best)
    slope = lambda at, b: (cost(at + b) - cost(at - b)) / (2 * b.sum())
    hessian = [
        [(slope(best + a, b) - slope(best - a, b)) / (2 * a.sum()) for b in steps] for a in steps
    ]
    wanted = np.diag(np.linalg.inv(hessian)) ** 0.5
    np.testing.assert_allclose(list(found.standard_errors.values()), wanted, rtol=2e-3)
    assert not found.notes


@pytest.mark.end_to_end
def test_fixed_and_undetermined_parameters_and_names_in_html():
    frame = pd.DataFrame({"x": X, "<b>$": np.cos(X)})
    k = 2.0 * (1.0 * jk.select(jk.matern(1.5, jk.fixed(1.0)), "x"))
    found = jk.summary(jk.learn(k, frame, Y, trend=["<b>$"]))
    *others, penalty = found.standard_errors.values()
    assert others == [np.inf, np.inf, 0] and 0 < penalty < 0.1
    assert str(found).count("not determined") == 2 and "fixed" in str(found)
    assert "&lt;b&gt;$" in found._repr_html_() and "<b>" not in found._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Poisson", "MNLogit"])
def test_a_trend_alone_is_a_generalised_linear_model(family):
    import statsmodels.api as sm

    counts, is_counts = RNG.integers(3, size=ROWS), family == "Poisson"
    loss, y = (
        (jk.losses.poisson(), counts) if is_counts else (jk.losses.softmax(), np.eye(3)[counts])
    )
    k, wanted = jk.fixed(1e-7 * jk.gaussian()), getattr(sm, family)(counts, H).fit(disp=0)
    found = jk.summary(jk.ridge(k, X, y, 1.0, loss=loss, trend=1))
    covariance = np.asarray(wanted.cov_params())
    if not is_counts:  # From differences with the first class to weights that sum to 0.
        change = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(2))
        covariance = change @ covariance @ change.T
    np.testing.assert_allclose(found.trend_errors.T.ravel(), np.diag(covariance) ** 0.5, rtol=1e-3)
    np.testing.assert_allclose(found.log_likelihood, wanted.llf, rtol=1e-4)
    np.testing.assert_allclose(found.degrees_of_freedom, 2 if is_counts else 4 / 3, rtol=1e-3)


def test_what_a_solver_cannot_give():
    model = jk.ridge(K, X, Y, 0.1, solver=jk.solvers.Nystrom(X))
    found = jk.summary(model)
    assert found.log_likelihood is None and "keeps no rows" in str(found)
    with pytest.raises(jk.InputError, match="keeps no rows"):
        model.leave_one_out()


@pytest.mark.end_to_end
def test_sleepstudy(data):
    frame = pd.read_csv(data / "losses/sleepstudy.csv")
    k = 1.0 * jk.select(jk.group(), ["Subject"])
    found = jk.summary(jk.learn(k, frame, frame["Reaction"], trend=["Days"]))
    np.testing.assert_allclose(list(found.parameters.values()), [1378.18, 960.457], rtol=1e-5)
    figures = found.trend_weights[1], found.trend_errors[1], found.restricted_log_likelihood
    np.testing.assert_allclose(figures, [10.4673, 0.8042, -893.2325], rtol=0, atol=5e-5)
    # This estimator finds the same model as a ratio, and keeps the amplitude in its units.
    regressor = jk.sklearn.KernelRegressor(k.kernel, learn=False, trend=["Days"])
    other = jk.summary(regressor.fit(frame, frame["Reaction"]).model_)
    for name in "log_likelihood", "restricted_log_likelihood", "trend_errors":
        np.testing.assert_allclose(getattr(other, name), getattr(found, name), rtol=1e-5)


@pytest.mark.slow
def test_intervals_of_parameters_cover():
    rng, covered = np.random.default_rng(0), []
    frame = pd.DataFrame({"g": np.arange(240) // 6, "x": rng.normal(size=240)})
    for _ in range(200):
        y = 2 * frame.x + 2**0.5 * rng.normal(size=40)[frame.g] + rng.normal(size=240)
        found = jk.summary(jk.learn(1.0 * jk.select(jk.group(), "g"), frame, y, trend=["x"]))
        errors = np.array([*found.standard_errors.values(), *found.trend_errors])
        offsets = np.array([*found.parameters.values(), *found.trend_weights]) - [2, 1, 0, 2]
        covered.append(np.abs(offsets) < 1.645 * errors)
    shares = np.mean(covered, axis=0)
    assert np.all((shares >= 0.8) & (shares <= 0.95)), shares


def test_pictures():
    model = solved()
    left_out, drawn = model.leave_one_out(), jk.plot.residuals(model).collections[0].get_offsets()
    np.testing.assert_allclose(
        drawn.T, [left_out.mean, (Y - left_out.mean) / left_out.variance**0.5]
    )
    band = jk.plot.components(model).collections[1].get_paths()[0].vertices
    term, edges = model.component(1), band[band[:, 0] == X[0], 1]
    wanted = term.predict(X[:1]) + np.array([-2, 2]) * term.variance(X[:1]) ** 0.5
    np.testing.assert_allclose([edges.min(), edges.max()], wanted)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [None, jk.losses.logistic()])
def test_two_classes_count_as_one_output(loss):
    options = {"trend": 0, "mean": 0.0, "loss": loss}
    k, is_high = 1.0 * jk.linear(), (X > 3) ^ (np.arange(ROWS) % 7 == 0)
    both = jk.summary(jk.classify(k, X, np.where(is_high, "up", "down"), **options))
    one = jk.summary(jk.learn(k, X, np.where(is_high, 1.0, 0.0 if loss else -1.0), **options))
    assert both.standard_errors == pytest.approx(one.standard_errors, rel=0.02)
    assert both.log_likelihood == pytest.approx(one.log_likelihood, abs=0.02)
    assert both.restricted_log_likelihood == pytest.approx(one.restricted_log_likelihood, abs=0.02)
    assert "intercept for up" in repr(both)


def test_leave_one_out_warns_of_targets_in_another_order():
    found = solved().leave_one_out()
    found.log_prob(pd.Series(Y)[::-1][::-1]), found.log_prob(Y[::-1] + 1)
    with pytest.warns(UserWarning, match="another order"):
        found.log_prob(pd.Series(Y)[::-1])


def test_jit_may_close_over_a_penalty_and_weights():
    penalty, weights = jax.numpy.array(0.1), jax.numpy.array(WEIGHTS)

    def means(y):
        model = jk.ridge(K, X, y, penalty, weights=weights)
        return model.predictive(X, weights=weights).mean, model.leave_one_out().mean

    inverse = np.linalg.inv(dense(K)[0])
    wanted = Y - 0.1 / WEIGHTS * (inverse @ Y), Y - inverse @ Y / np.diag(inverse)
    np.testing.assert_allclose(jax.jit(means)(Y), wanted, rtol=0, atol=1e-9)
