"""Grids and `Kronecker`, against dense NumPy and finite differences."""

import functools
import pickle

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxkern as jk
from jaxkern._runtime.device import Device, imitating
from tests.truth import assert_lowers_at_full_precision, close, finite_differences, flat, lowered

Kronecker, nll = jk.solvers.Kronecker, jk.objectives.negative_log_likelihood
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


def exponential(a, b, scale):
    a, b = (np.reshape(x, (len(x), -1)) for x in (a, b))
    return np.exp(-scipy.spatial.distance.cdist(a, b) / scale)


def product(axes, others, scale=2.0):
    return functools.reduce(np.kron, map(exponential, axes, others, [scale] * len(axes)))


def tensor(axes, scale=2.0):
    return jk.tensor(*[jk.matern(0.5, scale)] * axes)


def table(shape, missing=0.25, seed=0):
    rng = np.random.default_rng(seed)
    axes = [rng.uniform(0, 4, (size, 2) if i == 0 else size) for i, size in enumerate(shape)]
    mask = rng.permutation(np.prod(shape)).reshape(shape) >= int(missing * np.prod(shape))
    return axes, mask, np.where(mask, rng.normal(size=shape), np.nan)


def dense(kernel, axes, mask, y, noise, new):
    """The posterior mean and covariance on the grid `new`, and the negative log likelihood."""
    seen, noise = mask.ravel(), np.broadcast_to(noise, mask.shape)[mask]
    A, cross = kernel(axes, axes)[seen][:, seen] + np.diag(noise), kernel(new, axes)[:, seen]
    covariance = kernel(new, new) - cross @ np.linalg.solve(A, cross.T)
    value = -scipy.stats.multivariate_normal(cov=A).logpdf(y[mask])
    return cross @ np.linalg.solve(A, y[mask]), covariance, value


AXES, MASK, Y = table((5, 7))
X, K, NEW = jk.grid(*AXES, observed=MASK), tensor(2), table((6, 4), seed=1)[0]
WEIGHTS = np.random.default_rng(2).uniform(0.2, 3, MASK.shape)
SUM = 0.5 * K + tensor(2, 0.3) * jk.select(jk.matern(0.5, 9.0), 1) + 0.1


def summed(a, b):
    trend = np.kron(np.ones((len(a[0]), len(b[0]))), exponential(a[1], b[1], 9.0))
    return 0.5 * product(a, b) + product(a, b, 0.3) * trend + 0.1


@pytest.fixture(scope="module")
def model():
    return jk.ridge(K, X, Y, 0.1)


@hypothesis.given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 99))
def test_the_rows_of_a_grid_are_its_observed_cells_in_order(shape, seed):
    axes, mask, _ = table(shape, 0.4, seed)
    grid = jk.grid(*axes, observed=mask)
    assert grid.shape == tuple(shape) and len(grid) == mask.sum()
    for part, axis, places in zip(grid[:], axes, np.nonzero(mask), strict=True):
        np.testing.assert_array_equal(part, axis[places])


def check_answers(shape, missing, seed):
    (axes, mask, y), new = table(shape, missing, seed), table([3] * len(shape), seed=1)[0]
    given = tensor(len(shape)), jk.grid(*axes, observed=mask), y, 0.1
    mean, covariance, value = dense(product, axes, mask, y, 0.1, new)
    model, Z = jk.ridge(*given), jk.grid(*new)
    assert isinstance(model.solver, Kronecker) and not model.report.estimated
    close(model.predict(Z), mean.reshape(Z.shape))
    close(model.variance(Z), np.diag(covariance).reshape(Z.shape))
    close(nll(*given), value)


@hypothesis.settings(max_examples=8)
@hypothesis.given(st.integers(0, 99))
def test_answers_are_those_of_the_dense_solve_wherever_the_gaps_lie(seed):
    check_answers((3, 4, 2), 0.6, seed)


@pytest.mark.parametrize(
    ("shape", "missing"), [((4, 3), 0), slow((9,), 0.3), slow((2, 150), 0.7), slow((9, 8), 0.02)]
)
def test_other_shapes(shape, missing):
    check_answers(shape, missing, 0)


def test_a_model_answers_in_its_gaps_and_at_tuples(model):
    mean, covariance, _ = dense(product, AXES, MASK, Y, 0.1, AXES)
    spread, cells = np.diag(covariance), jk.grid(*AXES)[:]
    close(model.variance(X).ravel(), spread)
    close(model.predict(cells), mean)
    close(model.variance(cells), spread)
    close(model.function((AXES[0][1], AXES[1][2])), mean[9])
    assert model.points.shape == MASK.shape and not np.any(model.coefficients[~MASK])
    expected = scipy.stats.norm(mean, np.sqrt(spread + 0.1 / WEIGHTS.ravel()))
    predictive = model.predictive(X, weights=WEIGHTS)
    close(predictive.log_prob(WEIGHTS), expected.logpdf(WEIGHTS.ravel()).reshape(X.shape))
    close(predictive.interval(0.9)[1], expected.ppf(0.95).reshape(X.shape))
    close(pickle.loads(pickle.dumps(model)).predict(cells), mean)


def test_samples_have_the_posterior_covariance(model):
    new = NEW[0][:2], np.r_[AXES[1][:2], 5.0]
    mean, covariance, _ = dense(product, AXES, MASK, Y, 0.1, new)
    draws = model.sample(jk.grid(*new), 20_000)
    assert draws.shape == (20_000, 2, 3)
    close(draws.mean(axis=0).ravel(), mean, 0.05)
    close(np.cov(draws.reshape(-1, 6).T), covariance, 0.03)


@pytest.mark.slow
@pytest.mark.parametrize("observed", [None, np.arange(24).reshape(6, 4) % 5 > 0])
def test_derivatives_are_right_where_eigenvalues_repeat(observed):
    """A regular hexagon has pairs of equal eigenvalues, which unequal lengthscales part."""
    angles, y = np.arange(6) * np.pi / 3, np.random.default_rng(0).normal(size=(6, 4))
    grid = jk.grid(np.c_[np.cos(angles), np.sin(angles)], np.arange(4.0), observed=observed)

    def value(p, solver=None):
        k = p[0] * jk.tensor(jk.gaussian(p[1:3]), jk.matern(1.5, p[3]))
        return nll(k, grid, y, p[4], solver=solver)

    p, slope = jnp.array([1.5, 1.0, 1.0, 2.0, 0.2]), jax.jit(jax.grad(value))
    close(slope(p), jax.grad(value)(p, jk.solvers.Cholesky()))
    close(jax.jit(jax.hessian(value))(p), finite_differences(slope, p), 1e-6)


def test_the_gradient_on_a_long_axis():
    axes, _, y = table((2, 300), 0)
    value = jax.jit(lambda k: nll(k, jk.grid(*axes), y, 0.1))
    close(flat(jax.jit(jax.grad(value))(K)), finite_differences(value, K), 1e-6)


@pytest.mark.parametrize("question", ["predict", slow("variance")])
def test_derivatives_of_answers(question):
    def total(k, penalty, shift):
        answers = getattr(jk.ridge(k, X, Y, penalty), question)(jk.grid(NEW[0], NEW[1] + shift))
        return jnp.sum(answers**2)

    given, each = (K, 0.1, 0.0), jax.jit(lambda given: total(*given))
    close(flat(jax.jit(jax.grad(each))(given)), finite_differences(each, given), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "kernel", "weights"),
    [(SUM, summed, WEIGHTS), (SUM, summed, None), (K, product, WEIGHTS)],
)
def test_sums_and_weights_are_solved_by_iterations(k, kernel, weights):
    noise = 0.1 if weights is None else 0.1 / weights
    mean, covariance, value = dense(kernel, AXES, MASK, Y, noise, NEW)
    model, Z = jk.ridge(k, X, Y, 0.1, weights=weights), jk.grid(*NEW)
    assert model.report.steps > 0 and not model.report.estimated
    close(model.predict(Z).ravel(), mean)
    close(model.variance(Z).ravel(), np.diag(covariance))
    close(nll(k, X, Y, 0.1, weights=weights), value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "weights"), [(K, None), (SUM, None), (SUM, WEIGHTS * (WEIGHTS > 0.5))]
)
def test_estimates_tend_to_the_likelihood_and_its_gradient(k, weights):
    value = lambda solver: (
        lambda given: nll(given[0], X, Y, given[1], weights=weights, solver=solver)
    )
    found, expected = (
        jax.jit(jax.value_and_grad(value(solver)))((k, 0.1))
        for solver in (Kronecker(probes=4000), jk.solvers.Cholesky())
    )
    assert 0 < abs(found[0] - expected[0]) < 0.1
    np.testing.assert_allclose(flat(found[1]), flat(expected[1]), rtol=0.02, atol=0.03)


@pytest.mark.slow
def test_gaps_too_many_for_memory_are_iterated_and_reported():
    axes, mask, y = table((30, 40), 0.6)
    with imitating(Device("cpu", 2e7)):
        model = jk.ridge(K, jk.grid(*axes, observed=mask), y, 0.1)
    assert model.report.estimated == "likelihood" and "likelihood" in repr(model)
    close(model.predict(jk.grid(*NEW)).ravel(), dense(product, axes, mask, y, 0.1, NEW)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"loss": jk.losses.poisson()}, {"loss": jk.losses.softmax()}, {"trend": 1}]
)
def test_losses_and_trends_give_what_they_give_on_plain_points(options):
    y, Z = np.stack([Y > 0, Y <= 0], axis=-1).astype(float), jk.grid(*NEW)
    found, expected = jk.ridge(K, X, y, 0.5, **options), jk.ridge(K, X[:], y[MASK], 0.5, **options)
    close(found.predictive(Z).mean.reshape(-1, 2), expected.predictive(Z[:]).mean, 1e-6)
    close(found.variance(Z).reshape(-1, 2), expected.variance(Z[:]), 1e-6)
    close(nll(K, X, y, 0.5, **options), nll(K, X[:], y[MASK], 0.5, **options), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver", [jk.solvers.Vecchia(40), jk.solvers.ConjugateGradient(), jk.solvers.Nystrom(27)]
)
def test_other_solvers_see_the_observed_cells(solver, model):
    close(jk.ridge(K, X, Y, 0.1, solver=solver).predict(X), model.predict(X), 1e-5)


@pytest.mark.slow
def test_an_axis_may_hold_strings():
    words = jk.strings.encode(["abab", "abba", "bbba", "aaab", "baba"])
    k, grid = (
        jk.tensor(jk.strings.spectrum(2), K.factors[1].kernel),
        jk.grid(words, AXES[1], observed=MASK),
    )
    found, expected = (
        jk.learn(k, grid, Y, solver=s, steps=3) for s in (None, jk.solvers.Cholesky())
    )
    close(found.predict(grid), expected.predict(grid), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"validation": 0.3}, {"batch_size": 12}])
def test_learning_on_some_of_the_rows(options):
    found, expected = (
        jk.learn(K, *data, steps=20, **options) for data in [(X, Y), (X[:], Y[MASK])]
    )
    close(found.predict(X), expected.predict(X), 1e-6)


def test_columns_of_frames_are_matched_by_name(model):
    frame = pd.DataFrame(AXES[0], columns=["lon", "lat"])
    named = jk.ridge(K, jk.grid(frame, AXES[1], observed=MASK), Y, 0.1)
    close(named.predict(jk.grid(frame[["lat", "lon"]], AXES[1])), model.predict(X))


@pytest.mark.end_to_end
def test_learning_ends_where_the_dense_search_does():
    y = np.sin(AXES[0][:, :1]) * np.cos(AXES[1]) + 0.1 * Y
    found = jk.learn(1.0 * K, X, y)
    assert isinstance(found.solver, Kronecker)
    close(found.history[-1], jk.learn(1.0 * K, X[:], y[MASK]).history[-1], 1e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: jk.ridge(K, X, Y.T, 0.1), r"grid's shape \(5, 7\)"),
        (lambda: jk.ridge(K, X, Y, 0.1, weights=np.ones(35)), "weights must have the grid's"),
        (lambda: jk.ridge(K, jk.grid(*AXES), Y, 0.1), "which is not a gap"),
        (lambda: jk.ridge(jk.gaussian(), X, Y, 0.1), "does not factor"),
        (lambda: jk.ridge(jk.exp(K), X, Y, 0.1), "does not factor"),
        (lambda: jk.ridge(tensor(3), X, Y, 0.1), "has 2 axes"),
        (lambda: jk.ridge(K, X[:], Y[MASK], 0.1, solver=Kronecker()), "points from jk.grid"),
        (lambda: jk.ridge(K, jk.grid(np.ones(10**6), [1]), np.ones((10**6, 1)), 1), "GB of"),
        (lambda: jk.grid(*AXES, observed=MASK.T), "boolean mask"),
        (lambda: jk.grid(*AXES, observed=MASK & False), "No cell"),
        (lambda: jax.jit(lambda mask: jk.grid(*AXES, observed=mask))(MASK), "cannot be traced"),
        (lambda: jk.ridge(K, X, Y, 0.1).update(X[:1], [1.0]), "takes no grids"),
        (lambda: jk.objectives.leave_one_out(K, X, Y, 0.1), "cannot compute"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(jk.InputError, match=words):
        call()


def test_a_kernel_that_is_not_positive_definite_fails():
    k = jk.tensor(jk.kernel(lambda x, y: jnp.abs(x - y).sum()), jk.gaussian())
    with pytest.raises(jk.SolveError, match="not positive definite"):
        jk.ridge(k, jk.grid(*AXES), WEIGHTS, 100.0)


@pytest.mark.slow
def test_iterations_that_fail_give_way_to_the_block(monkeypatch):
    monkeypatch.setattr("jaxkern.solvers._kronecker.factor.MOST_STEPS", 1)
    axes, mask, y = table((20, 41), 0.7)
    model = jk.ridge(K, jk.grid(*axes, observed=mask), y, 0.1)
    assert model.report.steps == 0
    close(model.predict(jk.grid(*NEW)).ravel(), dense(product, axes, mask, y, 0.1, NEW)[0])


def test_an_accelerator_runs_at_full_precision_and_does_not_iterate():
    gradient = jax.grad(lambda k, X: nll(k, X, np.nan_to_num(Y), 0.1))
    assert_lowers_at_full_precision(gradient, K, X)
    assert "stablehlo.while" not in lowered(gradient, K, jk.grid(*AXES), platform="cuda")


@pytest.mark.optimized
@pytest.mark.parametrize("weights", [None, slow(WEIGHTS)])
def test_float32(weights, x64_off):
    mean, _, value = dense(product, AXES, MASK, Y, 0.1 / (1 if weights is None else weights), NEW)
    close(jk.ridge(K, X, Y, 0.1, weights=weights).predict(jk.grid(*NEW)).ravel(), mean, 1e-3)
    close(nll(K, X, Y, 0.1, weights=weights), value, 1e-4)


@pytest.mark.slow
def test_stations(data):
    rows = pd.read_csv(data / "spatial/stations.csv.gz")
    y, test = (rows.pivot(index="station", columns="day", values=v) for v in ("tmax", "test"))
    is_test, is_seen = (test.to_numpy() == flag for flag in (1, 0))
    places, y = rows.groupby("station")[["lon", "lat"]].first(), y.to_numpy()
    grid = jk.grid(places, test.columns.to_numpy(float), observed=is_seen)
    given = 300 * jk.tensor(jk.matern(0.5, 30), jk.matern(0.5, 5)), grid, y, 2.0
    errors = (jk.ridge(*given, mean=y[is_seen].mean()).predict(grid) - y)[is_test]
    assert abs(np.sqrt(np.mean(errors**2)) - 2.3410) < 1e-4
    assert abs(nll(*given, mean=y[is_seen].mean()) - 491_408.76) < 0.01


@pytest.mark.slow
def test_a_large_grid_of_counts_is_corrected_for_skew_as_its_plain_points_are(rng):
    X, k = jk.grid(np.arange(45.0), np.arange(46.0)), 9 * jk.tensor(*[jk.matern(1.5, 6.0)] * 2)
    y, loss = rng.poisson(5.0 * (np.arange(46) > 22), X.shape), jk.losses.poisson()
    asked = np.array([20.0, 3.0]), np.array([10.0, 30.0])
    models = (jk.ridge(k, X, y, 1.0, loss=loss, solver=s) for s in (None, jk.solvers.Cholesky()))
    np.testing.assert_allclose(*(model.predictive(asked).mean for model in models), rtol=0.2)
