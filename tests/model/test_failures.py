import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from jaxkern._runtime.device import Device, imitating
from tests.truth import close, flat, noisy_table

REPEATED = ([0, 0, 1, 2], [1, 1, 2, 0])


def test_repeated_rows_point_to_eigen():
    with pytest.raises(jk.SolveError, match=r"repeated rows, such as 0 and 1.*Eigen\(\)"):
        jk.ridge(jk.gaussian(), *REPEATED, 0)
    close(jk.ridge(jk.gaussian(), *REPEATED, 0, solver=jk.solvers.Eigen()).predict([0, 1]), [1, 2])


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.optimized
def test_no_repeated_row_slips_through_on_rounding(dtype):
    for seed in range(30):
        X, y = noisy_table(12, seed=seed)
        X[-1], y[-1] = X[seed % 11], y[seed % 11]
        with pytest.raises(jk.SolveError, match="repeated rows"):
            jk.ridge(1.7 * jk.matern(1.5), X.astype(dtype), y.astype(dtype), 0)


def test_eigen_gives_weighted_least_squares_of_least_norm(rng):
    X, y, weights = rng.normal(size=(20, 3)), rng.normal(size=20), rng.uniform(size=20)
    model = jk.ridge(jk.linear(), X, y, 0, weights=weights, solver=jk.solvers.Eigen())
    roots = np.sqrt(weights)
    close(model.predict(np.eye(3)), np.linalg.lstsq(roots[:, None] * X, roots * y)[0])


@pytest.mark.parametrize("solver", [jk.solvers.Cholesky(), jk.solvers.Eigen()], ids=repr)
@pytest.mark.optimized
def test_an_indefinite_function_fails(solver):
    with pytest.raises(jk.SolveError, match=r"jk\.check"):
        jk.ridge(jk.kernel(lambda x, y: (x - y) ** 2), [0, 1], [0, 1], 0.1, solver=solver)


@pytest.mark.optimized
def test_a_traced_failure_poisons_values_and_gradients():
    solve = lambda k: jk.ridge(k, *REPEATED, 0)
    model = jax.jit(solve)(jk.gaussian())
    assert not model.report.ok
    with pytest.warns(RuntimeWarning, match="failed inside a trace"):
        assert np.isnan(model.variance([0.5])).all()
    for loss in lambda k: solve(k)(0.5), lambda k: jk.objectives.leave_one_out(k, *REPEATED, 0):
        assert np.isnan(flat(jax.jit(jax.value_and_grad(loss))(jk.gaussian()))).all()


X, y = noisy_table()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": y[:29]}, r"30 rows.*\(29,\)"),
        ({"y": np.where(np.arange(30) == 7, np.inf, y)}, "y has a NaN or infinite value in row 7"),
        ({"y": ["a"] * 30}, "not numbers"),
        ({"X": X[:0], "y": y[:0]}, "0 rows"),
        ({"penalty": -1}, "penalty must not be negative"),
        ({"penalty": [1, 2]}, r"30 rows.*\(2,\)"),
        ({"weights": np.zeros(30)}, "All weights are zero"),
        ({"weights": -np.ones(30)}, "weights must not be negative"),
        ({"mean": [1, 2]}, "2 values.*1 output"),
        ({"mean": lambda x: jnp.log(x[0])}, "mean is NaN"),
        ({"solver": "cholesky"}, "solver must be"),
        ({"k": jk.geometric()}, "unit ball"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(jk.InputError, match=message):
        jk.ridge(**{"k": jk.gaussian(), "X": X, "y": y, "penalty": 0.1, **changes})


@pytest.mark.parametrize("columns", [1, 3])
def test_other_columns_at_predict(columns):
    model = jk.ridge(jk.gaussian(), X, y, 0.1)
    for predict in model.predict, jax.jit(model.variance):
        with pytest.raises(jk.InputError, match=f"{columns} column.*2 columns"):
            predict(np.zeros((4, columns)))


def test_a_dense_solve_too_large_is_refused():
    rows = np.zeros(1_000_000)
    with pytest.raises(jk.InputError, match=r"1,000,000 rows.*GB.*ConjugateGradient"):
        jk.ridge(jk.gaussian(), rows, rows, 0.1, solver=jk.solvers.Cholesky())


def test_one_huge_penalty_does_not_swamp_eigen():
    penalty = np.append(1e16, np.full(29, 0.01))
    model = jk.ridge(jk.gaussian(), X, y, penalty, solver=jk.solvers.Eigen())
    close(model.predict(X), jk.ridge(jk.gaussian(), X[1:], y[1:], 0.01).predict(X))


def test_bad_traced_weights_and_penalties_fail():
    is_ok = jax.jit(lambda w, p: jk.ridge(jk.laplace(0.01), X, y, p, weights=w).report.ok)
    ones = jnp.ones(30)
    assert is_ok(ones, 0.1) and not is_ok(ones, -0.1)
    assert not is_ok(ones.at[3].set(-1), 0.1) and not is_ok(ones.at[3].set(jnp.nan), 0.1)


def test_a_solve_that_rounding_has_spoiled_warns():
    """The residual that rounding leaves grows as the penalty falls, until the solve fails."""
    X, y = (part.astype("f") for part in noisy_table(300, 1))
    outcomes = []
    for penalty in np.geomspace(1e-2, 1e-7, 21):
        with warnings.catch_warnings(record=True, action="always") as seen:
            try:
                residual = jk.ridge(jk.gaussian(), X, y, penalty).report.residual
            except jk.SolveError:
                break
        outcomes.append([warning.category for warning in seen])
        assert outcomes[-1] == [jk.PrecisionWarning] * bool(residual > 0.01)
    assert not outcomes[0] and outcomes[-1] and penalty > 1e-7


def test_too_many_samples_are_refused():
    with pytest.raises(jk.InputError, match=r"1,000,000,000 samples.*GB"):
        jk.ridge(jk.gaussian(), X, y, 0.1).sample(X, 10**9)


def test_eigen_and_the_bound_of_nystrom_tell_of_rounding():
    X, y = (part.astype("f") for part in noisy_table(100))
    with pytest.warns(jk.PrecisionWarning, match="residual"):
        jk.ridge(jk.gaussian(), X, y, 1e-5, solver=jk.solvers.Eigen())
    with pytest.warns(jk.PrecisionWarning, match="bound may be off"):
        jk.objectives.negative_log_likelihood(
            jk.gaussian(), X, y, 1e-5, solver=jk.solvers.Nystrom(X)
        )


def test_a_target_indexed_in_another_order_is_told():
    frame, series = pd.DataFrame(X), pd.Series(y)[::-1]
    for call in jk.fit, lambda X, y: jk.classify(jk.gaussian(), X, y > 0, steps=1):
        with pytest.warns(UserWarning, match="another order"):
            call(frame, series)


def test_a_gpu_refuses_eigenvectors_past_its_limit():
    rows = np.zeros(30_000, "f")
    with imitating(Device("gpu", 64e9)), pytest.raises(jk.InputError, match="23,000"):
        jk.ridge(jk.gaussian(), rows, rows, 0.1, solver=jk.solvers.Eigen())


def test_a_variance_that_rounding_has_changed_is_told(x64_off):
    x = np.linspace(0, 4, 100)
    jk.ridge(jk.gaussian(), x, np.sin(x), 1e-3).variance(x)
    model = jk.ridge(jk.gaussian(), x, np.sin(x), 1e-5)
    model.predictive(x)  # There the noise is far the larger.
    with pytest.warns(jk.PrecisionWarning, match="over a tenth"):
        model.variance(x)
