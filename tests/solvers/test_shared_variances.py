"""The variances that conjugate gradients estimate for many points at once."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern.solvers import _conjugate_gradient

pytestmark = pytest.mark.end_to_end


@pytest.fixture
def rows(rng, monkeypatch):
    """No other test has these shapes, so none shares a program that was traced with this limit."""
    monkeypatch.setattr(_conjugate_gradient, "_MOST_ROWS_SOLVED", 1000)
    X, Z = rng.normal(size=(1409, 6)), rng.normal(size=(1031, 6))
    return X, np.sin(X[:, 0]), rng.choice([0.0, 1.0, 3.0], len(X), p=[0.1, 0.6, 0.3]), Z


def deviations(rows, solver, lengthscale=3.0):
    X, y, weights, Z = rows
    model = jk.ridge(jk.matern(2.5, lengthscale), X, y, 1e-3, weights=weights, solver=solver)
    return model.variance(Z) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [None, 0.002])
def test_they_are_as_near_as_the_tolerance_says(tolerance, rows):
    found = deviations(rows, jk.solvers.ConjugateGradient(variance_tolerance=tolerance))
    errors = np.abs(found / deviations(rows, jk.solvers.Cholesky()) - 1)
    assert np.quantile(errors, 0.95) < (tolerance or 0.1)
    assert tolerance or np.median(errors) > 1e-4  # They were estimated.


@pytest.mark.slow
def test_their_derivative_is_that_of_the_exact_ones(rows):
    total = lambda lengthscale, solver: jnp.sum(deviations(rows, solver, lengthscale) ** 2)
    solvers = jk.solvers.ConjugateGradient(), jk.solvers.Cholesky()
    found, exact = (eqx.filter_jit(jax.grad(total))(jnp.array(3.0), solver) for solver in solvers)
    np.testing.assert_allclose(found, exact, rtol=1e-4)


@pytest.mark.slow
def test_the_correction_for_skew_needs_no_solve_for_each_row(rows):
    X, f = rows[0][:700, :2], rows[1][:700]
    models = [
        jk.ridge(100 * jk.matern(2.5, 2.0), X, f > 0, 1.0, loss=jk.losses.logistic(), solver=solver)
        for solver in (jk.solvers.ConjugateGradient(), jk.solvers.Cholesky())
    ]
    np.testing.assert_allclose(
        *(model.predictive(X[:16] + 0.1).mean for model in models), atol=0.005
    )
