import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern.objectives import negative_log_likelihood
from jaxkern.solvers import Cholesky, ConjugateGradient, _conjugate_gradient
from tests.truth import assert_lowers_at_full_precision, close, flat, noisy_table, strict

K = 2.0 * jk.matern(1.5, [1.0, 2.0, 0.7]) + 0.1 * jk.linear()
X, y = noisy_table(1031, 3, outputs=2)
Z = noisy_table(7, 3, seed=1)[0]
WEIGHTS = np.arange(1031) % 4 / 2


def answers(k, penalty, solver):
    model = jk.ridge(k, X, y, penalty, weights=WEIGHTS, mean=0.2, solver=solver)
    predictions, variances = model.predict(Z), model.variance(Z)
    return jnp.sum(predictions**2) + jnp.sum(variances), (predictions, variances, model.report)


def test_values_and_gradients_equal_the_dense_solver():
    both = jax.jit(jax.grad(answers, (0, 1), has_aux=True))
    with strict():
        gradient, (predictions, variances, report) = both(K, 0.01, ConjugateGradient())
    expected_gradient, expected = both(K, 0.01, Cholesky())
    close(predictions, expected[0], 1e-7)
    close(variances, expected[1], 1e-7)
    close(flat(gradient), flat(expected_gradient), 1e-6)
    assert report.ok and report.exact and 5 < report.steps < 40


@pytest.mark.slow
def test_the_likelihood_is_estimated_to_second_order():
    def derivatives(solver):
        loss = lambda p: negative_log_likelihood(
            jk.gaussian(p[0]), X[:301], y[:301], p[1] / 100, weights=WEIGHTS[:301], solver=solver
        )
        both = jax.value_and_grad(loss)
        return jax.jit(lambda p: jax.jvp(both, (p,), (p,)))(jnp.array([0.6, 1.0]))

    (value, gradient), (_, curvature) = derivatives(ConjugateGradient())
    expected, (_, expected_curvature) = derivatives(None)
    assert abs(value - expected[0]) < 2
    close(gradient, expected[1], 0.03)
    close(curvature, expected_curvature, 0.05)


@pytest.mark.slow
def test_learning_finds_the_dense_optimum():
    k, rows, targets = 1.0 * jk.gaussian(), X[:200], y[:200, 0]
    model = jk.learn(k, rows, targets, solver=ConjugateGradient(tolerance=1e-6), progress=True)
    best = jk.learn(k, rows, targets).history.min()
    assert negative_log_likelihood(model.kernel, rows, targets, model.penalty) < best + 1
    dense = jk.ridge(model.kernel, rows, targets, model.penalty)
    close(model.covariance(Z), dense.covariance(Z), 1e-5)
    close(model.sample(Z, 3), dense.sample(Z, 3), 1e-4)
    close(model.function(Z[0]), dense(Z[0]), 1e-4)


def test_the_residual_reported_in_float32_is_the_true_one():
    model = jk.ridge(K, X.astype("f"), y.astype("f"), 0.01, solver=ConjugateGradient())
    a = np.asarray(model.coefficients, float)
    residual = np.linalg.norm(jk.gram(K, X) @ a + 0.01 * a - y, axis=0) / np.linalg.norm(y, axis=0)
    assert model.coefficients.dtype == np.float32
    assert residual.max() / 2 < model.report.residual < 2 * residual.max() < 1e-2


@pytest.mark.parametrize(
    ("solver", "dtype", "message"),
    [
        (ConjugateGradient(max_steps=2), "d", "after 2 steps.*max_steps"),
        (ConjugateGradient(tolerance=1e-10), "f", "stalled.*tolerance.*x64"),
    ],
    ids=["steps", "rounding"],
)
def test_not_converging_is_an_error(solver, dtype, message):
    with pytest.raises(jk.SolveError, match=message):
        jk.ridge(jk.gaussian(), X[:99].astype(dtype), y[:99].astype(dtype), 0.01, solver=solver)


def test_a_variance_that_does_not_converge_is_an_error():
    model = jk.ridge(
        jk.gaussian(), X[:99], np.zeros(99), 0.01, solver=ConjugateGradient(max_steps=1)
    )
    assert not model.predict(Z).any()
    with pytest.raises(jk.SolveError, match="variance"):
        model.variance(Z)


def test_a_single_row():
    close(jk.ridge(jk.gaussian(), [0.0], [2.0], 1.0, solver=ConjugateGradient())(0.0), 1.0)


def test_objectives_that_it_cannot_compute_are_refused():
    with pytest.raises(jk.InputError, match="diagonal of the inverse"):
        jk.objectives.leave_one_out(K, X, y, 0.1, solver=ConjugateGradient())


def test_it_is_the_default_once_dense_is_too_large():
    def default(rows):
        shapes = (jax.ShapeDtypeStruct((rows,), float),) * 2
        return type(jax.eval_shape(lambda X, y: jk.ridge(jk.gaussian(), X, y, 0.1), *shapes).solver)

    assert default(7000) is Cholesky
    assert default(9000 if jax.default_backend() == "cpu" else 200_000) is ConjugateGradient


@pytest.mark.halved
@pytest.mark.parametrize("solver", [ConjugateGradient(), jk.solvers.Nystrom(500)], ids=repr)
def test_lowers_for_accelerators_at_full_precision(solver, x64_off):
    def loss(k, X, y):
        model = jk.ridge(k, X, y, 0.1, solver=solver)
        return model.variance(X[:3]).sum() + negative_log_likelihood(k, X, y, 0.1, solver=solver)

    shapes = jax.ShapeDtypeStruct((50_000, 6), "f"), jax.ShapeDtypeStruct((50_000,), "f")
    assert_lowers_at_full_precision(jax.value_and_grad(loss), jk.gaussian(), *shapes)


def test_the_gradient_of_matvec_needs_no_matrix():
    loss = lambda k, X, v: jnp.sum(jk.matvec(k, X, X, v) ** 2)
    shapes = jax.ShapeDtypeStruct((200_000, 3), float), jax.ShapeDtypeStruct((200_000,), float)
    program = jax.jit(jax.grad(loss, (0, 1, 2))).lower(K, *shapes).compile()
    limit = 1e8 if jax.default_backend() == "cpu" else 2e10
    assert program.memory_analysis().temp_size_in_bytes < limit


def test_python_takes_each_step_so_that_ctrl_c_stops_it(monkeypatch):
    advance, taken = _conjugate_gradient._advance, []

    def interrupted(factor, state):
        taken.append(int(state.steps))
        if len(taken) == 3:
            raise KeyboardInterrupt
        return advance(factor, state)

    monkeypatch.setattr(_conjugate_gradient, "_advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jk.ridge(jk.gaussian(), X[:99], np.ones(99), 0.01, solver=ConjugateGradient())
    assert taken == [0, 1, 2]
