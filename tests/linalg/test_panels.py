import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxkern as jk
from jaxkern._linalg import panels
from jaxkern._runtime.device import Device, imitating
from tests.truth import close, finite_differences, noisy_table

X, B = noisy_table(23, outputs=9)


@pytest.fixture(autouse=True)
def small_panels(monkeypatch):
    sizes = {"_OPERATIONS_PER_PANEL": 1, "_ROWS_PER_PANEL": 4, "_ROWS_PER_SUBSTITUTION": 6}
    for name, value in (sizes | {"_IS_LAPACK_SERIAL": True}).items():
        monkeypatch.setattr(panels, name, value)


def matrix(scale, xp=np):
    return xp.exp(-(((X[:, None] - X[None]) / scale) ** 2).sum(axis=2)) + 0.01 * np.eye(len(X))


def ours(scale):
    upper = panels.factorize(matrix(scale, jnp))
    solved = [panels.substitute(upper, scale * B, is_transposed=side) for side in (True, False)]
    return jnp.hstack([upper, *solved, panels.invert(upper)]).ravel()


def lapack(scale):
    upper = scipy.linalg.cholesky(A := matrix(float(scale)))
    solved = [scipy.linalg.solve_triangular(upper, scale * B, side) for side in "TN"]
    return np.hstack([upper, *solved, np.linalg.inv(A)]).ravel()


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_values_and_derivatives_equal_lapack(platform):
    weights = np.random.default_rng(0).normal(size=lapack(1.0).shape)
    gradient = jax.grad(lambda scale: weights @ ours(scale))
    with imitating(Device(platform, 8e9)):
        value, slope = jax.jit(lambda scale: (ours(scale), gradient(scale)))(1.3)
    close(value, lapack(1.3), 1e-12)
    close(slope, weights @ finite_differences(lapack, 1.3), 1e-6)


@pytest.mark.parametrize("row", [1, 22])
def test_a_matrix_that_is_not_definite_in_any_panel_fails(row):
    broken = matrix(1.0) - 2 * np.diag(np.arange(23) == row)
    assert np.isnan(jax.jit(lambda A: panels.factorize(A))(broken)[-1, -1])
    with pytest.raises(jk.SolveError, match="repeated rows"):
        jk.ridge(jk.gaussian(0.1), X[[*range(23), row] * 50], np.zeros(1200), 0.0)
