import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_ridge import KernelRidge

import jaxkern as jk
from tests.truth import close, noisy_table, strict

DENSE = [jk.solvers.Cholesky(), jk.solvers.Eigen()]


@pytest.mark.halved
@pytest.mark.parametrize("solver", DENSE, ids=repr)
@pytest.mark.parametrize("outputs", [None, 2])
def test_equals_gaussian_process_regressor(solver, outputs, rng):
    (X, y), Z = noisy_table(outputs=outputs), rng.normal(size=(7, 2))
    penalty = rng.uniform(0.01, 0.1, len(X))
    k = 2.0 * jk.matern(2.5, [1.0, 3.0]) + jk.linear()
    theirs = 2.0 * sk.Matern([1.0, 3.0], nu=2.5) + sk.DotProduct(0, "fixed")
    truth = GaussianProcessRegressor(theirs, alpha=penalty, optimizer=None).fit(X, y)
    with strict():
        model = jk.ridge(k, X, y, penalty, solver=solver)
        close(model.predict(Z), truth.predict(Z))
        close(model.variance(Z), truth.predict(Z, return_std=True)[1] ** 2)
        close(model.covariance(Z), truth.predict(Z, return_cov=True)[1])
        close(model.coefficients, truth.alpha_)
        likelihood = jk.objectives.negative_log_likelihood(k, X, y, penalty, solver=solver)
    close(-likelihood, truth.log_marginal_likelihood_value_)
    assert model.report.ok and model.report.exact and model.report.residual < 1e-10
    assert model.history is None and model.feature_weights is None


@given(st.sampled_from(DENSE), st.floats(0.3, 3), st.floats(1e-3, 10), st.integers(0, 99))
def test_equals_kernel_ridge_with_weights(solver, lengthscale, penalty, seed):
    X, y = noisy_table(seed=seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(X))
    truth = KernelRidge(penalty, kernel="rbf", gamma=0.5 / lengthscale**2).fit(X, y, weights)
    model = jk.ridge(jk.gaussian(lengthscale), X, y, penalty, weights=weights, solver=solver)
    close(model.predict(X), truth.predict(X))


@pytest.mark.parametrize("rows", [800, 801])
@pytest.mark.optimized
def test_no_size_is_less_exact(rows):
    X, y = noisy_table(rows)
    truth = KernelRidge(0.01, kernel="rbf", gamma=0.5).fit(X, y)
    close(jk.ridge(jk.gaussian(), X, y, 0.01).predict(X), truth.predict(X))


@pytest.mark.parametrize("mean", [3, [1.0, -2.0], lambda x: x[0], lambda x: 2 * x])
def test_the_mean_is_taken_off_and_put_back(mean):
    X, y = noisy_table(outputs=2)
    offset = np.array([np.broadcast_to(mean(x) if callable(mean) else mean, 2) for x in X])
    model, plain = (
        jk.ridge(jk.gaussian(), X, y, 0.1, mean=mean),
        jk.ridge(jk.gaussian(), X, y - offset, 0.1),
    )
    close(model.predict(X), plain.predict(X) + offset)
    close(model.function(X[0]), plain(X[0]))


def test_variance_with_a_penalty_for_each_row():
    model = jk.ridge(jk.gaussian(), [0, 1], [0, 0], [1e-4, 1])
    np.testing.assert_allclose(model.variance([0, 1]), [9.99877475e-5, 0.387313972], 1e-8)


@pytest.mark.optimized
@pytest.mark.filterwarnings("ignore:Some variances")
def test_float32_stays_float32_and_its_variance_is_never_negative():
    X = np.linspace(0, 20, 40, dtype="f")
    with strict():
        model = jk.ridge(2.0 * jk.matern(1.5), X, np.sin(X), 1e-9, weights=np.ones(40))
        answers = [model.predict(X), model.variance(X), model.covariance(X), model.sample(X, 2)]
    assert {answer.dtype for answer in answers} == {np.dtype("f")}
    assert answers[1].min() >= 0 and np.diag(answers[2]).min() >= 0


def test_samples_follow_the_posterior():
    X, y = noisy_table(5, outputs=2)
    model, Z = jk.ridge(jk.gaussian(), X, y, 0.1), np.array([[0, 0], [0, 0], [0.5, 0.3]])
    draws = np.asarray(model.sample(Z, 40_000, key=jax.random.key(1)))
    assert draws.shape == (40_000, 3, 2)
    close(draws.mean(axis=0), model.predict(Z), 0.03)
    close(np.cov(draws[:, :, 1].T), model.covariance(Z)[:, :, 1], 0.03)
    assert abs(np.corrcoef(draws[:, 0].T)[0, 1]) < 0.03
    close(draws[:, 0], draws[:, 1], 1e-6)


def test_shapes_on_a_line():
    x = np.linspace(0, 1, 5)
    flat, column = (
        jk.ridge(jk.gaussian(), x, x, 0.1),
        jk.ridge(jk.gaussian(), x[:, None], x[:, None], 0.1),
    )
    close(column.predict(x), flat.predict(x[:, None])[:, None])
    close(jax.jit(flat.predict)(x), jax.vmap(flat)(x))
    close(jax.grad(flat)(0.3), (flat(0.3 + 1e-6) - flat([0.3 - 1e-6])) / 2e-6, 1e-6)
    likelihood = jk.objectives.negative_log_likelihood
    close(likelihood(jk.gaussian(), x, x[:, None], 0.1), likelihood(jk.gaussian(), x, x, 0.1))


def test_frames_are_matched_by_name():
    X, y = noisy_table()
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = jk.ridge(jk.gaussian([1.0, 2.0]), frame, pd.Series(y), 0.1)
    close(model.predict(frame[["b", "a"]]), model.predict(X))
    swapped = jk.Function(model.kernel, frame[["b", "a"]], model.coefficients)
    assert (model.function - swapped).norm() == 0
    close(model(frame[["b", "a"]].iloc[4]), model(X[4]))


def test_new_points_are_judged_by_the_training_range(x64_off):
    model = jk.ridge(jk.gaussian(), np.linspace(0, 2000, 5), np.arange(5), 0.1)
    model.predict([1000.00001, 1000.00002])
    with pytest.warns(jk.PrecisionWarning):
        model.predict([1.7e9 + 1])


def test_memory_does_not_grow_with_the_square_of_the_queries():
    X, y = noisy_table(5)
    model, Z = jk.ridge(jk.gaussian(), X, y, 0.1), noisy_table(50_000)[0]
    program = jax.jit(model.variance).lower(Z).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e7
    close(program(Z)[-3:], model.variance(Z[-3:]))


def test_new_values_do_not_compile_again():
    traces = []

    def counted(x, y, width):
        traces.append(1)
        return jnp.exp(-jnp.sum((x - y) ** 2) / width)

    X, y = noisy_table()
    for step in range(1, 101):
        k = step * jk.kernel(counted, width=step) + jk.matern(1.5, step)
        jk.ridge(k, X, y, step / 10, mean=step).predict(X)
        first = len(traces) if step == 1 else first
    assert len(traces) == first


def test_penalty_path_equals_separate_solves():
    (X, y), k, penalties = noisy_table(outputs=2), jk.gaussian(), [1e-4, 0.03, 10]
    path = jk.penalty_path(k, X, y, penalties)
    close(path.coefficients, [jk.ridge(k, X, y, p).coefficients for p in penalties])
    close(path.leave_one_out, [jk.objectives.leave_one_out(k, X, y, p) for p in penalties])
    assert path.best_penalty == 0.03
    with pytest.warns(jk.PrecisionWarning, match="singular at penalties up to 0"):
        assert jk.penalty_path(k, [0, 0], [1, 2], [0, 1]).best_penalty == 1
    with pytest.raises(jk.SolveError, match="singular"):
        jk.penalty_path(k, [0, 0], [1, 2], [0, 0])


def test_the_variance_curves_rightly_where_it_is_zero():
    """It is 1 − exp(−x²)."""
    model = jk.ridge(jk.gaussian(), [0.0], [1.0], 0)
    for variance in model.variance, model.covariance:
        close(jax.hessian(lambda x: variance(x[None]).sum())(0.0), 2.0)  # noqa: B023


def test_the_mean_sees_points_shaped_as_in_training():
    x, options = np.linspace(0, 1, 5), {"penalty": 0.1, "mean": lambda x: x[0]}
    plain, measured = (
        jk.ridge(jk.gaussian(), X, x**2, **options) for X in (x[:, None], jk.at(x[:, None]))
    )
    close(measured.predict([0.5]), plain.predict([0.5]))
    close(plain.predict(jk.at([0.5])), plain.predict([0.5]))


@pytest.mark.parametrize("rows", [64, 1104])
def test_a_model_owns_its_data(rows):
    buffer = np.zeros(3 * rows + 64)  # JAX shares the memory of an array that is aligned.
    X, y, weights = buffer[-buffer.ctypes.data % 64 // 8 :][: 3 * rows].reshape(3, rows)
    X[:], y[:], weights[:] = np.arange(rows), 1, 1
    model = jk.ridge(jk.gaussian(), X, y, 0.1, weights=weights)
    before = np.array([model.predict([0.5]), model.variance([0.5])])
    buffer += 1
    close([model.predict([0.5]), model.variance([0.5])], before, 0)


def test_vmap_over_data_sets():
    X, y = (
        np.stack(part) for part in zip(*(noisy_table(9, seed=i) for i in range(3)), strict=True)
    )
    score = lambda X, y: jk.objectives.negative_log_likelihood(jk.gaussian(), X, y, 0.1)
    both = lambda X, y: jnp.append(jk.ridge(jk.gaussian(), X, y, 0.1).coefficients, score(X, y))
    close(jax.vmap(both)(X, y), list(map(both, X, y)))
