"""Models under matrix kernels, against dense algebra in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy

import jaxkern as jk
from jaxkern.outputs import coregional, curl_free, independent

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.uniform(-1, 1, (12, 2)), RANDOM.uniform(-1, 1, (3, 2))
WEIGHTS = RANDOM.uniform(0.5, 2, (12, 2)) * (RANDOM.uniform(size=(12, 2)) > 0.25)
Y = np.where(WEIGHTS > 0, np.sin(2 * X) + X[:, :1], np.nan)
PENALTY, MEAN, B = np.array([[0.1, 0.02]]), np.array([0.5, -1.0]), np.array([[1, 0.5], [0.5, 1]])
K, OPTIONS = coregional(jk.polynomial(2), 2), {"weights": WEIGHTS, "mean": MEAN}
IS_SEEN = WEIGHTS.ravel() > 0
NOISE = (PENALTY / np.where(WEIGHTS > 0, WEIGHTS, 1)).ravel()[IS_SEEN]
RESIDUALS = (Y - MEAN).ravel()[IS_SEEN]


def prior(X, Z):
    return np.kron((X @ Z.T + 1) ** 2, B)


A, CROSS = prior(X, X)[np.ix_(IS_SEEN, IS_SEEN)] + np.diag(NOISE), prior(NEW, X)[:, IS_SEEN]
PREDICTED = MEAN + (CROSS @ np.linalg.solve(A, RESIDUALS)).reshape(3, 2)
COVARIANCE = prior(NEW, NEW) - CROSS @ np.linalg.solve(A, CROSS.T)
VARIANCE = np.diag(COVARIANCE).reshape(3, 2)
LIKELIHOOD = -scipy.stats.multivariate_normal(cov=A).logpdf(RESIDUALS)

SOLVERS = [jk.solvers.Cholesky(), jk.solvers.Primal(), jk.solvers.Nystrom(8)]
SOLVERS += [
    pytest.param(solver, marks=pytest.mark.slow)
    for solver in (jk.solvers.Eigen(), jk.solvers.ConjugateGradient(), jk.solvers.Vecchia(24))
]


def close(found, truth, tolerance=1e-6):
    np.testing.assert_allclose(found, truth, rtol=0, atol=tolerance, strict=True)


@pytest.fixture(scope="module")
def model():
    return jk.ridge(K, X, Y, PENALTY, **OPTIONS, solver=SOLVERS[0])


@pytest.mark.halved
@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_every_solver_with_missing_targets_and_a_penalty_for_each_output(solver, tmp_path):
    first = jk.ridge(K, X[:10], Y[:10], PENALTY, weights=WEIGHTS[:10], mean=MEAN, solver=solver)
    jk.save(tmp_path / "model", first)
    whole = jk.load(tmp_path / "model").update(X[10:], Y[10:], weights=WEIGHTS[10:])
    close(whole.predict(NEW), PREDICTED)
    close(whole.variance(NEW), VARIANCE)
    assert whole.penalty.shape == (1, 2)
    if not isinstance(solver, jk.solvers.Vecchia):
        assert whole.coefficients.shape == whole.points.shape
    score = jk.objectives.negative_log_likelihood(K, X, Y, PENALTY, **OPTIONS, solver=solver)
    close(score, LIKELIHOOD)


def test_what_a_model_answers(model):
    close(model(NEW[0]), PREDICTED[0])
    close(model.function(NEW[0]), PREDICTED[0] - MEAN)
    close(model.covariance(NEW), COVARIANCE.reshape(3, 2, 3, 2))
    close(model.predict(jk.at(NEW, lambda u, x: u(x)[0] - u(x)[1])), PREDICTED @ [1, -1])
    densities = scipy.stats.norm(PREDICTED, np.sqrt(VARIANCE + PENALTY)).logpdf(NEW)
    close(model.predictive(NEW).log_prob(NEW), densities.sum(axis=1))
    for draws in model.sample(NEW, 4000), jax.vmap(model.sample_paths(4000), out_axes=1)(NEW):
        close(np.mean(draws, axis=0), PREDICTED, 0.02)
        close(np.cov(draws.reshape(4000, 6).T), COVARIANCE, 0.1 * VARIANCE.max())


def test_objectives(model):
    inverse = np.linalg.inv(A)
    errors = inverse @ RESIDUALS / np.diag(inverse)
    left_out = np.mean(WEIGHTS.ravel()[IS_SEEN] * errors**2)
    close(jk.objectives.leave_one_out(K, X, Y, PENALTY, **OPTIONS), left_out)
    held_out = jk.objectives.holdout(NEW, NEW)(K, X, Y, PENALTY, **OPTIONS, solver=model.solver)
    close(held_out, np.mean((PREDICTED - NEW) ** 2))
    exact = np.linalg.solve(prior(X, X) + 0.1 * np.eye(24), X.ravel())
    close(jk.penalty_path(K, X, X, [0.1]).coefficients, exact.reshape(1, 12, 2))


def test_reserved_rows_are_points_and_fill_in_a_scan():
    options = {"weights": WEIGHTS[:8], "mean": MEAN, "solver": SOLVERS[0]}
    roomy = jk.ridge(K, X[:8], Y[:8], PENALTY, **options).reserve(13)
    add = lambda model, new: (model.update(new[0], new[1], weights=new[2]), None)
    whole = jax.lax.scan(add, roomy, (X[8:, None], Y[8:, None], WEIGHTS[8:, None]))[0]
    close(whole.predict(NEW), PREDICTED)
    assert whole.coefficients.shape == (13, 2)
    with pytest.raises(jk.InputError, match="room for 13 rows, but 15"):
        whole.update(NEW, NEW)


def test_each_output_has_its_own_trend():
    basis = lambda X: np.kron(np.c_[np.ones(len(X)), X], np.eye(2))
    H, whitened = basis(X)[IS_SEEN], np.linalg.solve(A, basis(X)[IS_SEEN])
    weights = np.linalg.solve(H.T @ whitened, whitened.T @ RESIDUALS)
    rest = RESIDUALS - H @ weights
    options = OPTIONS | {"trend": 1, "solver": SOLVERS[0]}
    model = jk.ridge(K, X, Y, PENALTY, **options)
    close(model.trend_weights, weights.reshape(3, 2))
    fitted = basis(NEW) @ weights + CROSS @ np.linalg.solve(A, rest)
    close(model.predict(NEW), MEAN + fitted.reshape(3, 2))
    restricted = np.linalg.slogdet(H.T @ whitened / (2 * np.pi))[1] / 2
    restricted -= scipy.stats.multivariate_normal(cov=A).logpdf(rest)
    close(jk.objectives.negative_log_likelihood(K, X, Y, PENALTY, **options), restricted)


def test_a_loss_reads_each_output():
    counts = np.where(WEIGHTS > 0, np.round(3 * np.abs(X)), np.nan)
    options = {"weights": WEIGHTS, "loss": jk.losses.poisson(), "solver": SOLVERS[0]}
    model = jk.ridge(K, X, counts, PENALTY, **options)
    f = (prior(X, X) @ np.ravel(model.coefficients)).reshape(12, 2)
    close(model.coefficients, np.nan_to_num(WEIGHTS / PENALTY * (counts - np.exp(f))))


def test_learning_finds_each_noise_and_the_correlation_in_any_units(rng):
    x, units = np.linspace(0, 6, 100), np.array([1e-3, 1e4])
    y = np.sin(2 * x)[:, None] * [1, -1] + [0.02, 0.2] * rng.normal(size=(100, 2))
    is_seen = np.column_stack([x < 3, x >= 0])
    frame = pd.DataFrame(np.where(is_seen, y * units, np.nan))
    model = jk.learn(coregional(jk.gaussian(), 2), x, frame, weights=is_seen)
    np.testing.assert_allclose(np.sqrt(model.penalty) / units, [[0.02, 0.2]], rtol=0.25)
    matrix = model.kernel.matrix
    assert matrix[0, 1] < -0.98 * np.sqrt(matrix[0, 0] * matrix[1, 1])
    assert np.abs(model.predict(x)[:, 0] / units[0] - np.sin(2 * x)).max() < 0.2


def test_an_output_that_is_never_observed_changes_nothing():
    k = independent(1.0 * jk.gaussian(), jk.linear())
    model = jk.learn(k, X, X * [1, np.nan], weights=[[1, 0]], steps=3)
    assert model.history[-1] < model.history[0]
    alone = jk.ridge(model.kernel.kernels[0], X, X[:, 0], model.penalty[0, 0])
    close(model.predict(NEW), np.c_[alone.predict(NEW), np.zeros(3)])


def test_missing_targets_as_people_hold_them(model):
    cells = np.where(WEIGHTS > 0, Y, None)
    for y in cells.tolist(), pd.DataFrame(Y).astype("Float64"), np.ma.masked_invalid(Y):
        held = jk.ridge(K, X, y, PENALTY, **OPTIONS, solver=model.solver)
        close(held.predict(NEW), PREDICTED)
        with pytest.raises(jk.InputError, match="Give a missing target a weight of 0"):
            jk.ridge(K, X, y, PENALTY)


@pytest.mark.slow
def test_quantiles_of_outputs_in_different_units(rng):
    x, loss = np.linspace(0, 6, 30), jk.losses.quantile(0.9)
    y = np.sin(x)[:, None] * [1, -1] + 0.05 * rng.normal(size=(30, 2))

    def fit(unit, **options):
        k = jk.outputs.independent(1.0 * jk.gaussian(), unit**2 * jk.gaussian())
        units = jnp.array([[1, unit]])
        return jk.ridge(k, x, y * units, 0.1 * units, loss=loss, **options).predict(x) / units

    np.testing.assert_allclose(fit(3000.0), expected := fit(1.0), atol=2e-3)
    alone = fit(1e8, weights=np.ones((30, 1)) * [1, 0])
    np.testing.assert_allclose(alone[:, 0], expected[:, 0], atol=2e-3)
    with pytest.raises(jk.InputError, match="Divide each column"):
        fit(1e8)
    assert np.isnan(jax.jit(fit)(1e8)).all()


@pytest.mark.slow
def test_a_field_is_learned_in_any_unit_of_length(rng):
    X, k = rng.normal(size=(20, 2)), 1.0 * jk.outputs.divergence_free(jk.gaussian())
    field = np.sin(X[:, ::-1])
    y = field + 0.03 * rng.normal(size=X.shape)
    for unit in 1e-3, 1.0, 1e3:
        np.testing.assert_allclose(jk.learn(k, unit * X, y).predict(unit * X), field, atol=0.1)


def test_a_loss_with_a_trend():
    counts, options = np.round(3 * np.abs(X)), {"loss": jk.losses.poisson(), "trend": 0}
    model = jk.ridge(K, X, counts, PENALTY, **options, solver=SOLVERS[0])
    f = (prior(X, X) @ np.ravel(model.coefficients)).reshape(12, 2) + model.trend_weights
    close(model.coefficients, (counts - np.exp(f)) / PENALTY)
    close(model.coefficients.sum(axis=0), np.zeros(2))


@pytest.mark.slow
def test_learning_with_batches_an_own_objective_and_under_jit():
    def objective(k, X, y, penalty, *, weights):
        assert X.shape == y.shape == weights.shape == (6, 2) and penalty.shape == (1, 2)
        return jk.objectives.negative_log_likelihood(k, X, y, penalty, weights=weights)

    options = {"weights": WEIGHTS, "objective": objective, "batch_size": 6, "steps": 20}
    model = jk.learn(K, X, Y, PENALTY, **options)
    assert model.history[-1] < model.history[0] and model.coefficients.shape == (12, 2)
    k = independent(1.0 * jk.gaussian(), jk.matern(2.5))
    learn = lambda y: jk.learn(k, X, y, 0.1, weights=WEIGHTS, steps=4)
    close(jax.jit(learn)(Y).predict(NEW), learn(Y).predict(NEW))
    assert learn(Y).penalty.shape == ()


def test_pictures(model):
    arrows = jk.plot.field(model).collections[-1]
    close(np.column_stack([arrows.U, arrows.V]), model.predict(arrows.get_offsets()))
    arrows = jk.plot.field(lambda x: jnp.append(x, 1), X, output=(2, 0)).collections[-1]
    close(np.column_stack([arrows.U, arrows.V]), np.c_[np.ones(arrows.N), arrows.X])
    on_a_line = jk.ridge(K, X[:, 0], Y, PENALTY, **OPTIONS, solver=model.solver)
    dots = [line for line in jk.plot.model(on_a_line).lines if line.get_marker() == "."]
    for output, line in enumerate(dots):
        close(line.get_ydata(), Y[WEIGHTS[:, output] > 0, output])
    assert len(dots) == 2


REFUSED = {
    r"y must have shape \(12, 2\)": lambda: jk.ridge(K, X, X[:, 0], 0.1),
    "y has a NaN": lambda: jk.ridge(K, X, Y, 0.1, weights=WEIGHTS[::-1]),
    r"\(1, 2\) for the outputs": lambda: jk.ridge(K, X, X, PENALTY[0]),
    "must not be negative": lambda: jk.ridge(K, X, X, -PENALTY),
    "mean gives 3 values": lambda: jk.ridge(K, X, X, 0.1, mean=[1, 2, 3]),
    "couples the outputs": lambda: jk.ridge(K, X, X > 0, 0.1, loss=jk.losses.softmax()),
    "StateSpace.*matrix kernel": lambda: jk.ridge(
        K, X[:, 0], X, 0.1, solver=jk.solvers.StateSpace()
    ),
    "a vector of 2.*out of bounds": lambda: jk.gram(K, jk.at(X, lambda u, x: u(x)[2])),
    "too rough": lambda: jk.ridge(curl_free(jk.matern(0.5)), X, X, 0.1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(jk.InputError, match=message):
        REFUSED[message]()
