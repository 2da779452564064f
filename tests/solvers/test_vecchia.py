"""`Vecchia` against its definition in NumPy, and against the exact solve that it approximates."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern._linalg import tree_search
from jaxkern._linalg.sparse_factor import solve_normal
from jaxkern._runtime.device import Device, imitating
from jaxkern.solvers._choice import choose
from jaxkern.solvers._vecchia.search import NeighbourSearch
from tests.contract import CASES
from tests.truth import assert_lowers_at_full_precision, close, finite_differences, flat

Vecchia, nll = jk.solvers.Vecchia, jk.objectives.negative_log_likelihood
SCALES = np.array([0.5, 50.0])
K, SOLVER = 2.0 * jk.matern(0.5, SCALES), Vecchia(10)


def kernel(X, Z):
    return 2 * np.exp(-scipy.spatial.distance.cdist(X / SCALES, Z / SCALES))


def field(side=24):
    """A draw on a grid whose columns have other units, with a round gap."""
    grid = np.mgrid[0 : 1 : side * 1j, 0 : 100 : side * 1j].reshape(2, -1).T
    rng = np.random.default_rng(0)
    y = np.linalg.cholesky(kernel(grid, grid) + 0.01 * np.eye(len(grid))) @ rng.normal(size=side**2)
    in_gap = np.hypot(grid[:, 0] - 0.5, grid[:, 1] / 100 - 0.5) < 0.3
    return grid[~in_gap], y[~in_gap], grid[in_gap][::3]


X, Y, Z = field()


@pytest.fixture(scope="module")
def model():
    return jk.ridge(K, X, Y, 0.01, solver=SOLVER)


@hypothesis.given(st.integers(0, 99), st.integers(1, 400), st.integers(1, 20), st.booleans())
def test_the_tree_finds_the_nearest_earlier_points(seed, n, k, has_repeats):
    points = np.random.default_rng(seed).normal(size=(n, 2))
    points = np.round(points / 2) if has_repeats else points
    found = tree_search.nearest_before(points, np.arange(n), k)
    for i, row in enumerate(found):
        distances = np.linalg.norm(points[:i] - points[i], axis=1)
        assert (row[i:] == -1).all() and len(set(row[:i])) == min(i, k)
        np.testing.assert_allclose(distances[row[:i]], np.sort(distances)[:k], rtol=1e-4)
        assert not has_repeats or (row[:i] == np.argsort(distances, kind="stable")[:k]).all()


@pytest.mark.slow
@pytest.mark.parametrize("k", [K, 2.0 * jk.matern(2.5, SCALES / 2)])
def test_draws_at_many_points_have_the_exact_posterior_covariance(k):
    """Some of the points repeat each other, or the rows."""
    many = np.random.default_rng(0).uniform(0, [1, 100], (1100, 2))
    many = np.r_[many, many[:20], X[:20]]
    model = jk.ridge(k, X, Y, 0.01, solver=Vecchia(20))
    draws, cross = np.asarray(model.sample(many, 2000)), np.asarray(jk.gram(k, X, many))
    explained = cross.T @ np.linalg.solve(jk.gram(k, X) + 0.01 * np.eye(len(X)), cross)
    expected = np.asarray(jk.gram(k, many)) - explained
    ratios = draws.var(axis=0) / np.diag(expected)
    assert ratios.min() > 0.8 and ratios.max() < 1.3
    close(np.cov(draws.T), expected, 0.15)
    np.testing.assert_allclose(draws[:, 1100:1120], draws[:, :20], atol=1e-3)


@pytest.mark.slow
def test_under_a_gaussian_kernel_draws_have_the_variance_only_on_average():
    many = np.random.default_rng(0).uniform(0, [1, 100], (1100, 2))
    model = jk.ridge(2.0 * jk.gaussian(SCALES / 2), X, Y, 0.01, solver=Vecchia(20))
    assert 0.8 < np.mean(model.sample(many, 500).var(axis=0) / model.variance(many)) < 1.25


def test_likelihood_is_that_of_each_row_given_its_nearest_earlier_rows():
    order = choose(SOLVER, as_problem(K, X, Y, 0.01))._neighbourhoods.order
    points, y, expected = X[order], Y[order], 0.0
    A = kernel(points, points) + 0.01 * np.eye(len(y))
    for i in range(len(y)):
        squares = np.sum(((points[:i] - points[i]) / SCALES) ** 2, axis=1).astype(np.float32)
        near = np.argsort(squares, kind="stable")[:10]
        gain = np.linalg.solve(A[np.ix_(near, near)], A[near, i])
        expected -= scipy.stats.norm.logpdf(
            y[i], gain @ y[near], (A[i, i] - gain @ A[near, i]) ** 0.5
        )
    close(nll(K, X, Y, 0.01, solver=SOLVER), expected)
    close(jax.jit(lambda X: nll(K, X, Y, 0.01, solver=SOLVER))(X), expected)  # Among all pairs.
    close(expected, -scipy.stats.multivariate_normal(cov=A).logpdf(y), 0.02)


@pytest.mark.parametrize("of_labels", [jk.group, jk.categorical])
def test_the_labels_of_groups_do_not_choose_the_neighbours(of_labels):
    k = jk.select(K, [0, 1]) + jk.select(of_labels(), [2])
    groups = np.random.default_rng(0).integers(4, size=len(X))
    search = lambda labels: NeighbourSearch(k, np.c_[X, labels[groups]], None, X.dtype)
    near, far = (
        search(labels).among_rows(10, None).rows for labels in np.outer([1e-3, 1e3], range(4))
    )
    np.testing.assert_array_equal(near, far)


@pytest.mark.halved
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_on_a_grid_a_trace_finds_the_same_neighbours_on_any_device(dtype):
    def answers(k, X, y):
        search = NeighbourSearch(k, X, None, X.dtype)
        rows = search.among_rows(10, None).rows[:, :-1], search.around(Z.astype(dtype), 10)
        # Under a smaller penalty, the rounding of float32 is as large as the tolerance.
        model = jk.ridge(k, X, y, penalty := {"f": 0.1, "d": 0.01}[dtype], solver=SOLVER)
        return rows, (nll(k, X, y, penalty, solver=SOLVER), model.predict(Z))

    given = K, X.astype(dtype), Y.astype(dtype)
    with imitating(Device("gpu" if dtype == "f" else "cpu", 8e9)):
        traced_rows, traced = jax.jit(answers)(*given)
    rows, values = answers(*given)
    np.testing.assert_array_equal(np.sort(np.vstack(traced_rows)), np.sort(np.vstack(rows)))
    for found, expected in zip(traced, values, strict=True):
        close(found, expected, {"f": 1e-4, "d": 1e-10}[dtype])


@pytest.mark.slow
def test_a_prepared_solver_keeps_its_neighbours_and_refuses_other_points(tmp_path):
    other, solver = 1.0 * jk.matern(0.5, [50.0, 0.5]), SOLVER.prepare(K, X)
    score = lambda k, X, solver=solver: nll(k, X, Y, 0.01, solver=solver)
    close(score(K, X), score(K, X, SOLVER))
    assert abs(score(other, X) - score(other, X, SOLVER)) > 1
    traced = jax.jit(score)
    close(traced(other, X), score(other, X))
    assert np.isnan(traced(K, X[::-1]))
    for points in X[::-1], X + 1e-3:
        with pytest.raises(jk.InputError, match="prepared for other points"):
            score(K, points)
    model = jk.learn(other, X, Y, jk.fixed(0.01), solver=solver, steps=3)
    close(model.history[-1], score(model.kernel, X))
    jk.save(tmp_path / "model", model)
    close(jk.load(tmp_path / "model").predict(Z), model.predict(Z))
    assert model.update(Z, Z[:, 0]).solver == SOLVER


def test_many_traced_rows_are_refused_unless_prepared():
    points = np.random.default_rng(0).random((50_001, 2))
    score = lambda k, solver: nll(k, points, points[:, 0], 0.01, solver=solver)
    with pytest.raises(jk.InputError, match=r"solver\.prepare\(k, X\)"):
        jax.eval_shape(score, K, Vecchia(2))
    assert jax.eval_shape(score, K, Vecchia(2).prepare(K, points)).shape == ()


def test_a_model_builds_its_tree_once(monkeypatch):
    model, built = jk.ridge(K, X, Y, 0.01, solver=SOLVER), []
    build = lambda *given, **options: built.append(1) or scipy.spatial.KDTree(*given, **options)
    monkeypatch.setattr("jaxkern.solvers._vecchia.search.KDTree", build)
    model.predict(Z), model.predict(Z + 0.01), model.variance(Z)
    assert len(built) == 1


def test_gradient_is_that_of_the_approximation():
    solver = SOLVER.prepare(K, X)
    score = jax.jit(lambda k: nll(k, X, Y, 0.01, solver=solver))
    close(flat(jax.grad(score)(K)), finite_differences(score, K), 1e-6)


def test_landmarks_bring_the_long_range_into_a_gap(model):
    A, cross = kernel(X, X) + 0.01 * np.eye(len(X)), kernel(X, Z)
    gain = np.linalg.solve(A, cross)
    mean, covariance = gain.T @ Y, kernel(Z, Z) - gain.T @ cross
    nearest = np.argsort(-cross.T, axis=1)[:, :11]
    plain = [
        cross[rows, i] @ np.linalg.solve(A[np.ix_(rows, rows)], Y[rows])
        for i, rows in enumerate(nearest)
    ]
    assert np.std(model.predict(Z) - mean) < np.std(plain - mean) / 3
    close(model.variance(Z), np.diag(covariance), 0.03)
    close(found := model.covariance(Z), covariance, 0.05)
    close(np.diag(found), model.variance(Z))
    assert np.linalg.eigvalsh(found).min() > 0 and not model.report.exact


def test_a_prediction_does_not_depend_on_the_others(model):
    whole = np.asarray(model.predict(Z))
    close(model.predict(Z[7:8]), whole[7:8], 1e-10)
    close(jax.jit(jax.vmap(model))(Z), whole, 1e-10)


def test_what_is_no_expansion_is_refused(model):
    for ask in lambda: model.coefficients, lambda: model.function, lambda: model.sample_paths(1):
        with pytest.raises(jk.InputError, match="Vecchia"):
            ask()
    with pytest.raises(jk.SolveError, match="repeated rows"):
        jk.ridge(K, X[[0, *range(len(X) - 1)]], Y, 0.0, solver=SOLVER)
    with pytest.raises(jk.InputError, match="neighbors"):
        Vecchia(0)
    with pytest.raises(jk.InputError, match=r"jax.random.key\(7\)"):
        jk.ridge(K, X, Y, 0.01, solver=Vecchia(key=7))
    with pytest.raises(jk.InputError, match="GB of memory"):
        jk.ridge(K, np.zeros((10**6, 2)), np.zeros(10**6), 0.1, solver=Vecchia(10**5))


def test_a_row_of_weight_0_is_as_if_deleted():
    kept = np.arange(len(X)) % 3 > 0
    found = choose(SOLVER, as_problem(K, X, Y, 0.01, kept * 1.0))._neighbourhoods.rows
    expected = choose(SOLVER, as_problem(K, X[kept], Y[kept], 0.01))._neighbourhoods.rows
    assert (found[: kept.sum()] == np.where(expected < 0, -1, np.flatnonzero(kept)[expected])).all()


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_neighbours_do_not_depend_on_the_units_of_y(unit):
    points = np.random.default_rng(1).random((200, 2))
    rows = lambda k: choose(SOLVER, as_problem(k, points, points[:, 0], 1.0))._neighbourhoods.rows
    assert (rows(unit**2 * K) == rows(K)).all()


def test_learn_renews_the_neighbours():
    """In the start's metric all neighbours lie along one line of the grid."""
    model = jk.learn(1.0 * jk.matern(0.5, [20.0, 20.0]), X, Y, jk.fixed(0.01), solver=SOLVER)
    lengthscales = model.kernel.kernel.lengthscale
    assert 70 < lengthscales[1] / lengthscales[0] < 140
    close(model.history[-1], nll(model.kernel, X, Y, 0.01, solver=SOLVER), 0.01)
    close(model.predict(Z), jk.ridge(model.kernel, X, Y, 0.01, solver=SOLVER).predict(Z))
    assert model.solver == SOLVER


def test_substitution_inverts_the_sparse_factor(rng):
    n = 150
    places = np.c_[(rng.random((n, 3)) * np.arange(n)[:, None]).astype(int), np.arange(n)]
    values, b = np.c_[0.3 * rng.normal(size=(n, 3)), np.full(n, 2.0)], rng.normal(size=(n, 2))
    G = np.zeros((n, n))
    np.add.at(G, (np.arange(n)[:, None], places), values)
    close(jax.jit(solve_normal)(places, values, b), np.linalg.solve(G.T @ G, b))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_with_every_neighbour_any_kernel_is_exact(name):
    k, points = CASES[name]()
    y = np.sin(np.arange(len(jk.gram(k, points)))).reshape(6, -1).squeeze()
    found, expected = (jk.ridge(k, points, y, 0.3, solver=s) for s in (Vecchia(y.size - 1), None))
    close(found.predict(points), expected.predict(points), 1e-7)
    close(found.variance(points), expected.variance(points), 1e-7)


@pytest.mark.slow
def test_on_a_sphere(rng):
    points = rng.normal(size=(900, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    k, y, seen = (
        jk.manifolds.sphere(1.5, 0.7, terms=64),
        np.sin(3 * points).sum(1),
        points[:, 2] < 0.8,
    )
    found, expected = (
        jk.ridge(k, points[seen], y[seen], 0.01, solver=s) for s in (Vecchia(), None)
    )
    close(found.predict(points), expected.predict(points), 0.01)


@pytest.mark.slow
def test_it_lowers_for_accelerators():
    def answers(k, Z):
        model = jk.ridge(k, X, Y, 0.01, solver=SOLVER)
        return jnp.sum(model.variance(Z) + model.predict(Z)) + nll(k, X, Y, 0.01, solver=SOLVER)

    assert_lowers_at_full_precision(jax.grad(answers), K, Z)


def test_a_prepared_solver_leaves_out_absent_rows(rng):
    X, y, weights = rng.uniform(size=(60, 2)), rng.normal(size=60), np.arange(60) % 3 == 0
    k, solver = jk.matern(1.5, 0.3), jk.solvers.Vecchia(4)
    value = lambda solver: jk.objectives.negative_log_likelihood(
        k, X, y, 0.1, weights=weights, solver=solver
    )
    assert value(solver.prepare(k, X, weights=weights)) == value(solver)
    with pytest.warns(UserWarning, match="Give prepare the weights"):
        value(solver.prepare(k, X))
