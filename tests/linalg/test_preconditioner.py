import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxkern as jk
from jaxkern._kernel.tiles import entries_at_once
from jaxkern._linalg import sparse_factor
from jaxkern._linalg.neighbours import nearest_earlier
from jaxkern._linalg.preconditioner import SetUp, Size
from jaxkern._runtime.device import Device, imitating
from jaxkern._runtime.mesh import Devices

CPU, T4 = Device("cpu", 16e9), Device("gpu", 11.8e9)
on_both = pytest.mark.parametrize("device", [CPU, T4], ids=["cpu", "accelerator"])


@on_both
def test_the_neighbours_are_the_nearest_earlier_rows(device, rng):
    n, k = 1500, 7  # An accelerator deals these into 256 bins.
    X = rng.normal(size=(n, 3))
    matrix = np.exp(-cdist(X, X))
    block = lambda rows, columns: jnp.asarray(matrix)[rows][:, columns]
    with imitating(device):
        found = np.asarray(jax.jit(lambda: nearest_earlier(block, n, jnp.arange(n), k, 10**5))())
    assert (found[:, -1] == np.arange(n)).all() and (found[:, :-1] < found[:, -1:]).all()
    assert ((found >= 0).sum(axis=1) == np.minimum(np.arange(n), k) + 1).all()
    nearest = np.argsort(-np.tril(matrix, -1), axis=1)[k:, :k]
    recall = (found[k:, :-1, None] == nearest[:, None, :]).any(axis=1).mean()
    assert recall == 1 if device is CPU else 0.98 < recall < 1


@on_both
def test_with_all_earlier_rows_the_factor_is_exact(device, rng):
    n, v = 9, rng.normal(size=(9, 2))
    matrix = jnp.asarray(np.cov(rng.normal(size=(n, 30))))
    neighbours = jnp.asarray([[-1] * (n - 1 - i) + list(range(i + 1)) for i in range(n)])
    exact = np.linalg.inv(np.linalg.cholesky(matrix))
    with imitating(device):
        submatrices = lambda rows: matrix[rows[:, :, None], rows[:, None, :]]
        factors = sparse_factor.inverse_factor(submatrices, neighbours, 4)
        product = sparse_factor.multiply(neighbours, factors, jnp.asarray(v))
        transposed = sparse_factor.multiply_transposed(neighbours, factors, jnp.asarray(v), n)
    np.testing.assert_allclose([product, transposed], [exact @ v, exact.T @ v], atol=1e-12)


def test_an_accelerator_iterates_to_the_dense_solution_as_quickly(rng):
    X, y = rng.normal(size=(900, 3)), rng.normal(size=900)
    solve = lambda: jk.ridge(jk.matern(0.5), X, y, 1e-3, solver=jk.solvers.ConjugateGradient())
    with imitating(Device("gpu", 8e6)):  # It has as many landmarks, and several fused tiles.
        model = solve()
    expected = np.linalg.solve(np.exp(-cdist(X, X)) + 1e-3 * np.eye(900), y)
    np.testing.assert_allclose(model.coefficients, expected, atol=1e-5)
    with imitating(CPU):
        assert model.report.steps <= solve().report.steps + 1


@on_both
def test_the_estimate_bounds_the_memory_of_the_set_up(device):
    def build(X):
        entries = jk.matern(1.5).gram_entries(X, X)
        area = entries_at_once(entries)[device.is_accelerator]
        return SetUp(entries, jnp.ones(len(X)), Devices(None), area).whole()

    with imitating(device):
        memory = jax.jit(build).lower(jnp.zeros((40_000, 8))).compile().memory_analysis()
        estimate = Size.for_rows(40_000, 8).peak_bytes(40_000, 8, 1)
    assert estimate / 4 < memory.temp_size_in_bytes + memory.output_size_in_bytes < estimate
