import numpy as np
import optax
import pandas as pd
import pytest

import jaxkern as jk
from jaxkern.objectives import generalized_cv, holdout, leave_one_out, negative_log_likelihood
from tests.truth import close, noisy_table

X, y = noisy_table(10, outputs=2)
WEIGHTS = np.linspace(0.5, 3, 10)
K = jk.matern(1.5)
DENSE = [jk.solvers.Cholesky(), jk.solvers.Eigen()]


@pytest.mark.parametrize("solver", DENSE, ids=repr)
@pytest.mark.parametrize("penalty", [0, 0.1])
def test_leave_one_out_equals_refitting(solver, penalty):
    errors = []
    for row in range(10):
        rest = np.arange(10) != row
        model = jk.ridge(K, X[rest], y[rest], penalty, weights=WEIGHTS[rest], mean=0.3)
        errors.append(WEIGHTS[row] * (model(X[row]) - y[row]) ** 2)
    close(
        leave_one_out(K, X, y, penalty, weights=WEIGHTS, mean=0.3, solver=solver), np.mean(errors)
    )


@pytest.mark.parametrize("penalty", [0.1, np.linspace(0.1, 1, 10)])
def test_generalized_cv_equals_its_definition(penalty):
    gram = np.asarray(jk.gram(K, X))
    rest = np.eye(10) - gram @ np.linalg.inv(gram + np.diag(penalty / WEIGHTS))
    truth = 10 * np.mean(WEIGHTS @ (rest @ y) ** 2) / np.trace(rest) ** 2
    close(generalized_cv(K, X, y, penalty, weights=WEIGHTS), truth)


def test_generalized_cv_has_its_limit_at_no_penalty():
    close(generalized_cv(K, X, y, 0), generalized_cv(K, X, y, 1e-10), 1e-6)


def test_weights_divide_the_noise():
    weighted = negative_log_likelihood(K, X, y, 0.1, weights=WEIGHTS)
    close(weighted, negative_log_likelihood(K, X, y, 0.1 / WEIGHTS))


@pytest.mark.halved
@pytest.mark.parametrize("solver", DENSE, ids=repr)
@pytest.mark.parametrize("objective", [negative_log_likelihood, leave_one_out, generalized_cv])
def test_a_row_of_weight_zero_is_absent(objective, solver):
    weights, k = np.where(np.arange(10) % 3 == 0, 0, WEIGHTS), 1e-20 * K
    kept = weights > 0
    dropped = objective(k, X[kept], y[kept], 0, weights=weights[kept], solver=solver)
    close(objective(k, X, y, 0, weights=weights, solver=solver), dropped)


def test_holdout():
    X_val, y_val = noisy_table(6, outputs=2, seed=1)
    errors = jk.ridge(K, X, y, 0.1).predict(X_val) - y_val
    close(holdout(X_val, y_val)(K, X, y, 0.1), np.mean(errors**2))
    close(holdout(X_val, y_val, loss=optax.l2_loss)(K, X, y, 0.1), np.mean(errors**2) / 2)
    close(holdout(X_val, y_val[:, :1])(K, X, y[:, 0], 0.1), np.mean(errors[:, 0] ** 2))
    with pytest.raises(jk.InputError, match="2 outputs"):
        holdout(X_val, y_val[:, 0])(K, X, y, 0.1)


def test_holdout_matches_frames_by_name_also_in_learn():
    frame = pd.DataFrame(X, columns=["a", "b"])
    expected = holdout(X, y)(K, X, y, 0.1)
    objective = holdout(frame[["b", "a"]], y)
    close(objective(K, frame, y, 0.1), expected)
    close(jk.learn(K, frame, y, 0.1, objective=objective, steps=1).history[0], expected)


def test_a_singular_system_has_no_likelihood():
    with pytest.raises(jk.SolveError, match="singular"):
        negative_log_likelihood(K, [0, 0], [1, 1], 0, solver=jk.solvers.Eigen())
