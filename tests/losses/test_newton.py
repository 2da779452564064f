"""The mode, Laplace's approximation and their derivatives, against independent solutions."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, svm
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern._model.ridge import solve
from jaxkern.solvers._choice import choose
from tests.losses.laplace import Laplace, targets

X = np.random.default_rng(0).uniform(0, 6, 30)
NEW, F = np.array([-0.5, 1.3, 4.0]), np.sin(X)
WEIGHTS = np.resize([1.0, 2.0, 0.0, 1.0, 3.0], 30)
K = 2.0 * jk.matern(1.5, 1.2)
LINE = lambda X: np.vander(X, 2, increasing=True)
DENSE = jk.solvers.Cholesky()
nll = jk.objectives.negative_log_likelihood
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


def at_mode(y, solver=None, **options):
    """The model before its correction for skew."""
    problem = as_problem(K, X, y, 1.0, **options)
    return solve(problem, choose(solver, problem), is_corrected=False)


@pytest.mark.halved
@pytest.mark.parametrize(
    ("name", "solver", "trend"),
    [
        ("logistic", None, None),
        ("poisson", None, 1),
        ("softmax", None, 1),
        ("softmax", jk.solvers.Nystrom(X), 1),
        slow("logistic", jk.solvers.ConjugateGradient(), None),
        slow("softmax", None, None),
        slow("softmax", jk.solvers.Nystrom(X), None),
        slow("softmax", jk.solvers.ConjugateGradient(), 1),
        slow("poisson", jk.solvers.Eigen(), None),
        slow("poisson", jk.solvers.ConjugateGradient(), 1),
        slow("logistic", jk.solvers.Nystrom(X), 1),
    ],
    ids=str,
)
def test_posterior_and_likelihood_are_laplaces(name, solver, trend, rng):
    y, kept = targets(name, rng, F, WEIGHTS), WEIGHTS > 0
    basis = {"basis": LINE} if trend else {}
    truth = Laplace(name, K, X[kept], y[kept], WEIGHTS[kept], mean=0.3, **basis)
    options = {"weights": WEIGHTS, "mean": 0.3, "solver": solver, "trend": trend}
    model = at_mode(y, loss=(loss := getattr(jk.losses, name)()), **options)
    mean, covariance = truth.at(NEW)
    np.testing.assert_allclose(model.predict(NEW), mean.squeeze(), atol=1e-6)
    np.testing.assert_allclose(model.covariance(NEW), covariance.squeeze(), atol=1e-6)
    np.testing.assert_allclose(
        model.variance(NEW), np.einsum("icic->ic", covariance).squeeze(), atol=1e-6
    )
    np.testing.assert_allclose(nll(K, X, y, 1.0, loss=loss, **options), truth.value, atol=1e-6)


@pytest.mark.slow
def test_outputs_are_fitted_apart(rng):
    y = np.column_stack([targets("logistic", rng, sign * F, 1) for sign in (1, -0.3)])
    model = at_mode(y, loss=jk.losses.logistic())
    mean, covariance = Laplace("logistic", K, X, y, np.ones(30)).at(NEW)
    np.testing.assert_allclose(model.predict(NEW), mean, atol=1e-8)
    np.testing.assert_allclose(model.covariance(NEW), np.einsum("icjc->ijc", covariance), atol=1e-8)
    for draws in model.sample(NEW, 4000), jax.vmap(model.sample_paths(4000), out_axes=1)(NEW):
        np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.08)
        np.testing.assert_allclose(draws.var(axis=0), model.variance(NEW), rtol=0.15)


@pytest.mark.slow
def test_a_prediction_evaluates_the_kernel_once_for_all_classes():
    def exponentials(classes):
        y = np.eye(classes)[np.arange(30) % classes]
        model = jk.ridge(K, X, y, 1.0, loss=jk.losses.logistic())
        return jax.jit(jk.Model.predict).lower(model, NEW).as_text().count("exponential")

    assert exponentials(5) == exponentials(2) > 0


def test_ionosphere(data):
    table = pd.read_csv(data / "losses/ionosphere.csv")
    X, y = table.iloc[:, :-1].to_numpy(float), (table.label == "g").to_numpy()
    fit = lambda k: nll(k, X, y, 1.0, loss=jk.losses.logistic())
    value, gradient = jax.value_and_grad(fit)(9.0 * jk.gaussian(3.0))
    peer = GaussianProcessClassifier(9.0 * kernels.RBF(3.0), optimizer=None).fit(X, y)
    expected = peer.log_marginal_likelihood(peer.kernel_.theta, eval_gradient=True)[1]
    np.testing.assert_allclose(value, 115.6957426, atol=1e-7, rtol=0)
    np.testing.assert_allclose(jax.tree.leaves(gradient), -expected, rtol=1e-6)


def test_coal(data):
    table = pd.read_csv(data / "losses/coal.csv")
    value = nll(jk.matern(2.5, 15.0), table.year, table.disasters, 1.0, loss=jk.losses.poisson())
    np.testing.assert_allclose(value, 175.535739, atol=1e-6, rtol=0)


@pytest.mark.halved
@pytest.mark.parametrize("name", ["logistic", "softmax", "poisson"])
def test_linear_models_are_scikit_learns(name, rng):
    X = rng.normal(size=(60, 3)) * [1, 10, 0.1] + [0, 50, 0]
    y = targets(name, rng, X[:, 0] / 2, 1)
    options = {"solver": "newton-cholesky", "tol": 1e-12}
    if name == "poisson":
        peer = linear_model.PoissonRegressor(alpha=0.5 / 60, **options).fit(X, y)
    else:
        peer = linear_model.LogisticRegression(C=2.0, **options)
        peer.fit(X, y.argmax(1) if name == "softmax" else y)
    model = jk.ridge(jk.linear(), X, y, 0.5, loss=getattr(jk.losses, name)(), trend=0)
    np.testing.assert_allclose(model.feature_weights, peer.coef_.T.squeeze(), atol=1e-7)
    np.testing.assert_allclose(model.trend_weights[0], np.squeeze(peer.intercept_), atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([0.1, 1.0, 100.0]))
def test_hinge_is_a_support_vector_machine(seed, C):
    X = (rng := np.random.default_rng(seed)).normal(size=(60, 2))
    y = targets("hinge", rng, X[:, 0] * X[:, 1], 1)
    peer = svm.SVC(C=C, gamma=0.5, tol=1e-9).fit(X, y)
    model = jk.ridge(jk.gaussian(), X, y, 1 / C, loss=jk.losses.hinge(), trend=0)
    np.testing.assert_allclose(model.predict(X), peer.decision_function(X), atol=0.02)


@pytest.mark.parametrize(("level", "unit"), [(0.5, 1.0), (0.9, 1e4), (0.1, 1e-3)])
def test_quantile_solves_the_quadratic_programme(level, unit, rng):
    y, gram = targets("quantile", rng, F, 1), np.asarray(jk.gram(K, X))
    dual = lambda a: (a @ gram @ a / 2 - a @ y, gram @ a - y)
    bounds, options = [((level - 1) / 0.2, level / 0.2)] * 30, {"ftol": 0, "gtol": 1e-10}
    a = scipy.optimize.minimize(dual, 0 * y, jac=True, bounds=bounds, options=options).x
    model = jk.ridge(unit**2 * K, X, unit * y, 0.2 * unit, loss=jk.losses.quantile(level))
    np.testing.assert_allclose(model.predict(X) / unit, gram @ a, atol=5e-3)


@pytest.mark.slow
def test_own_loss_may_couple_outputs_or_be_flat(rng):
    y = targets("softmax", rng, F, 1)
    model = jk.ridge(K, X, y, 1.0, loss=optax.softmax_cross_entropy)
    truth = Laplace("softmax", K, X, y, np.ones(30))
    np.testing.assert_allclose(model.predict(NEW), truth.at(NEW)[0], atol=1e-6)
    with pytest.raises(jk.InputError, match="no likelihood"):
        model.variance(NEW)

    y = 100 + 20 * targets("huber", rng, F, 1)
    model = jk.ridge(K, X, y, 0.01, loss=optax.huber_loss, trend=0)
    pulls = np.clip(y - model.predict(X), -1, 1) / 0.01
    np.testing.assert_allclose(model.coefficients, pulls, atol=1e-5)
    assert abs(pulls.sum()) < 1e-5 and model.loss is optax.huber_loss


@pytest.mark.halved
@pytest.mark.parametrize(
    ("name", "solver"),
    [
        ("student_t", None),
        ("logistic", None),
        slow("poisson", None),
        slow("softmax", None),
        slow("softmax", jk.solvers.Nystrom(8)),
        slow("student_t", jk.solvers.Nystrom(8)),
        slow("poisson", jk.solvers.ConjugateGradient()),
        slow("quantile", None),
    ],
    ids=str,
)
def test_derivatives_match_finite_differences(name, solver, rng):
    y = targets(name, rng, F, np.ones(30))
    trend = None if name == "student_t" else 1

    def value(p):
        settings = {
            "student_t": {"df": 3 * p[2]},
            "quantile": {"level": 0.3, "smoothing": 0.1},
        }
        loss, k = getattr(jk.losses, name)(**settings.get(name, {})), p[0] * jk.matern(2.5, p[1])
        given = k, X * p[2], y, 0.3 * p[0] * p[1]
        options = {"weights": WEIGHTS, "mean": p[2], "solver": solver, "loss": loss, "trend": trend}
        if name == "quantile" or (name == "logistic" and solver is None):
            return jnp.sum(jk.ridge(*given, **options).predict(NEW) ** 2)
        return nll(*given, **options)

    @jax.jit
    def both(p, direction):
        return jax.jvp(jax.value_and_grad(value), (p,), (direction,))

    p, direction = np.array([1.5, 0.9, 1.1]), np.array([0.5, -1.0, 0.7])
    (_, gradient), (_, curvature) = both(p, direction)
    above, below = (both(p + h * direction, direction)[0] for h in (1e-4, -1e-4))
    np.testing.assert_allclose(gradient @ direction, (above[0] - below[0]) / 2e-4, rtol=1e-5)
    np.testing.assert_allclose(curvature, (above[1] - below[1]) / 2e-4, rtol=1e-4, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_extreme_targets(dtype):
    x, k = np.linspace(0, 6, 60, dtype=dtype), 25.0 * jk.gaussian()
    for y in x > 3, x > -1:
        model = jk.ridge(k, x, y, 1.0, loss=jk.losses.logistic())
        pulls = y - scipy.special.expit(np.asarray(f := model.predict(x), float))
        np.testing.assert_allclose(jk.gram(k, x) @ pulls, f, atol=2e-3)
        assert f.dtype == dtype and np.array_equal(f > 0, y)
    logs = np.log(1e6) + np.sin(x)
    model = jk.ridge(k, x, np.exp(logs).round(), 1.0, loss=jk.losses.poisson())
    np.testing.assert_allclose(model.predict(x), logs, atol=5e-3)
    counts = np.exp(14 * np.sin(x / 2) ** 2).round() - 1
    model = jk.ridge(k, x, counts, 1.0, loss=jk.losses.poisson())
    is_large = counts > 1000
    np.testing.assert_allclose(model.predict(x)[is_large], np.log(counts[is_large]), atol=0.02)
    assert np.isfinite(model.predictive(x).variance).all()


@pytest.mark.slow
def test_many_rows_take_steps_from_a_sample(monkeypatch, rng):
    x = rng.uniform(0, 6, 3000)
    y, solver = targets("logistic", rng, np.sin(x) - 1, 1), jk.solvers.Nystrom(np.linspace(0, 6, 6))
    fit = lambda x: jk.ridge(K, x, y, 1.0, loss=jk.losses.logistic(), solver=solver, trend=0)
    stored = fit(x)
    for name in "_MOST_NUMBERS_STORED", "_FEWEST_SAMPLED_ROWS":
        monkeypatch.setattr(f"jaxkern.solvers._low_rank.gram.{name}", 0)
    sampled = fit(x[:, None])  # Another shape, so that it is traced anew.
    assert sampled.report.steps != stored.report.steps  # So it took the other route.
    np.testing.assert_allclose(sampled.predict(NEW), stored.predict(NEW), atol=1e-5)
    np.testing.assert_allclose(sampled.variance(NEW), stored.variance(NEW), rtol=1e-3)


def test_measurements():
    slopes = jk.at(X, lambda u, x: jax.grad(u)(x))
    model = jk.ridge(jk.gaussian(2.0), slopes, np.cos(X) > 0, 0.01, loss=jk.losses.logistic())
    pulls = (np.cos(X) > 0) - scipy.special.expit(model.predict(slopes))
    np.testing.assert_allclose(model.coefficients, pulls / 0.01, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        (jk.losses.logistic(), [0, 1, -1], "Row 2 of y is -1"),
        (jk.losses.hinge(), [0, 0.5, 1], "Row 1 of y is 0.5"),
        (jk.losses.poisson(), [-2, 1, 1], "Row 0 of y is -2"),
        (jk.losses.softmax(), [[1, 0], [1, 1], [0, 1]], r"Row 1 of y is \[1, 1\]"),
        (jk.losses.softmax(), [0, 1, 2], "one-hot"),
        (jk.losses.logistic, [0, 1, 1], "Call it"),
        ("logistic", [0, 1, 1], "loss must be"),
    ],
)
def test_bad_targets_and_losses(loss, y, message):
    with pytest.raises(jk.InputError, match=message):
        jk.ridge(K, [0, 1, 2], y, 1.0, loss=loss)


def test_failures():
    with pytest.raises(jk.InputError, match="above 0"):
        jk.ridge(K, X, F > 0, 0.0, loss=jk.losses.logistic())
    for y in 1.0 * (X > 3), 0 * X:
        with pytest.raises(jk.SolveError, match="trend alone separates"):
            jk.ridge(K, X, y, 1.0, loss=jk.losses.logistic(), trend=1)
    with pytest.raises(jk.SolveError, match="did not converge"):
        jk.ridge(K, X, F, 0.01, loss=lambda f, y: jnp.abs(f - y))
    traced = jax.jit(lambda y: jk.ridge(K, X, y, 1.0, loss=jk.losses.logistic()))
    assert traced(1.0 * (F > 0)).report.ok and not traced(2.0 * (F > 0)).report.ok
    assert np.isnan(traced(2.0 * (F > 0)).coefficients).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lengthscale", "weight", "dtype", "iterates"),
    [
        ("logistic", 1.0, 1, "float64", True),
        ("logistic", 1.0, 1, "float32", True),
        ("poisson", 0.02, 1000, "float64", False),
    ],
)
def test_large_dense_steps_iterate_or_else_factorise(
    name, lengthscale, weight, dtype, iterates, monkeypatch, rng
):
    x, k = rng.uniform(0, 6, 1500).astype(dtype), jk.matern(2.5 if iterates else 0.5, lengthscale)
    weights = weight * (rng.uniform(size=1500) > 0.1)
    y = targets(name, rng, np.sin(x), 1).astype(dtype)
    model = jk.ridge(
        k, x, y, 1.0, weights=weights, loss=getattr(jk.losses, name)(), trend=0, solver=DENSE
    )
    a, f = np.asarray(model.coefficients), np.asarray(model.predict(x), float)
    pull = weights * (y - (np.exp(f) if name == "poisson" else 1 / (1 + np.exp(-f))))
    np.testing.assert_allclose(a, pull, atol=1e-6 if dtype == "float64" else 1e-3)

    problem = as_problem(k, x, y, 1.0)
    gram = DENSE.gram(problem.system()).for_single_solves()
    roots = np.sqrt(weights).astype(dtype)[:, None] / 2
    assert gram._iterate(roots, y[:, None])[1] == iterates
