import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.stats
from jax.extend.core import jaxprs_in_params

import jaxkern as jk
from jaxkern._runtime.device import Device, imitating
from jaxkern.objectives import negative_log_likelihood
from jaxkern.solvers import Cholesky, Nystrom
from jaxkern.solvers._low_rank import centres as centre_basis
from tests.truth import close, finite_differences, flat, noisy_table, strict

K = 2.0 * jk.matern(1.5, [1.0, 2.0]) + 0.1 * jk.linear()
X, y = noisy_table(101, outputs=2)
Z = noisy_table(7, seed=1)[0]
WEIGHTS = np.arange(101) % 4 / 2


@pytest.mark.halved
@pytest.mark.parametrize("penalty", [0.05, np.linspace(0.01, 0.1, 101)], ids=["one", "per row"])
def test_with_every_row_as_a_centre_it_equals_the_dense_solver(penalty):
    def answers(k, solver):
        options = {"weights": WEIGHTS, "mean": 0.2, "solver": solver}
        model = jk.ridge(k, X, y, penalty, **options)
        values = (
            model.predict(Z),
            model.covariance(Z),
            negative_log_likelihood(k, X, y, penalty, **options),
        )
        return sum(map(jnp.sum, values)), values

    both = jax.jit(jax.grad(answers, has_aux=True))
    with strict():
        gradient, values = both(K, Nystrom(500))
    expected_gradient, expected = both(K, Cholesky())
    for found, truth in zip(
        (flat(gradient), *values), (flat(expected_gradient), *expected), strict=True
    ):
        close(found, truth)


def test_with_few_centres_it_equals_the_textbook_formulas():
    centres, k, targets = X[:9] + 0.1, K, y[:, 0]
    Kmm, Kmn, Kmz = (np.asarray(jk.gram(k, centres, other)) for other in (centres, X, Z))
    inner, Q = Kmm + Kmn @ Kmn.T / 0.1, Kmn.T @ np.linalg.solve(Kmm, Kmn)
    model = jk.ridge(k, X, targets, 0.1, solver=Nystrom(centres))
    close(model.predict(Z), Kmz.T @ np.linalg.solve(inner, Kmn @ targets) / 0.1)
    explained = Kmz.T @ (np.linalg.inv(Kmm) - np.linalg.inv(inner)) @ Kmz
    close(model.variance(Z), jk.diagonal(k, Z) - np.diag(explained))
    bound = scipy.stats.multivariate_normal(cov=Q + 0.1 * np.eye(101)).logpdf(targets)
    bound -= (jk.diagonal(k, X).sum() - np.trace(Q)) / 0.2
    loss = jax.jit(
        lambda centres: negative_log_likelihood(k, X, targets, 0.1, solver=Nystrom(centres))
    )
    close(-loss(centres), bound)
    close(flat(jax.grad(loss)(centres)), finite_differences(loss, centres), 1e-6)
    assert not model.report.exact


@pytest.mark.slow
def test_streaming_a_memory_map_equals_least_squares(tmp_path):
    rows, targets = noisy_table(70_001, 4)
    np.save(tmp_path / "X.npy", rows)
    k, weights = jk.gaussian(1.2), np.arange(70_001) % 3
    stored = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = jk.ridge(k, stored, targets, 0.01, weights=weights, solver=Nystrom(400))
    root = np.linalg.cholesky(jk.gram(k, model.points))
    features = scipy.linalg.solve_triangular(root, jk.gram(k, model.points, rows), lower=True)
    moments = (features * weights) @ features.T + 0.01 * np.eye(400)
    truth = np.linalg.solve(moments, features @ (weights * targets)) @ features[:, :50]
    close(model.predict(rows[:50]), truth, 1e-7)


def nestings(jaxpr, outer=""):
    """Each primitive of a program, after those that enclose it."""
    for step in jaxpr.eqns:
        yield (path := f"{outer}/{step.primitive.name}")
        for inner in jaxprs_in_params(step.params):
            yield from nestings(inner, path)


@pytest.mark.slow
@pytest.mark.parametrize("error", [np.inf, 0], ids=["shortcut", "whitened"])
def test_an_accelerator_chooses_the_shortcut_once_for_all_blocks(error, monkeypatch):
    rows, targets = noisy_table(900)
    loss = lambda k: negative_log_likelihood(k, rows, targets, 0.1, solver=Nystrom(40))
    expected = jax.jit(jax.value_and_grad(loss))(K)
    monkeypatch.setattr(centre_basis, "_SHORTCUT_WORK", 0)
    monkeypatch.setattr(centre_basis, "_SHORTCUT_ERROR", error)
    with imitating(Device("gpu", 4e6 + (error > 0))):  # Each device has programs of its own.
        paths = set(nestings(jax.make_jaxpr(loss)(K).jaxpr))
        close(flat(jax.jit(jax.value_and_grad(loss))(K)), flat(expected), 1e-7)
    assert any(path.endswith("cond/scan") for path in paths)
    assert not [path for path in paths if "scan" in path and path.endswith("cond")]


def test_the_memory_of_a_gradient_is_bounded_or_refused():
    loss = lambda k, X: negative_log_likelihood(k, X, X[:, 0], 0.1, solver=Nystrom(4000))
    arguments, matrix = (jk.gaussian(), jax.ShapeDtypeStruct((30_000, 2), float)), 8 * 4000**2
    with imitating(Device("cpu", 20 * matrix)):
        memory = jax.jit(jax.grad(loss)).lower(*arguments).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20 * matrix
    with imitating(Device("cpu", 10 * matrix)):
        jax.eval_shape(loss, *arguments)
        with pytest.raises(jk.InputError, match="gradient of Nystrom with 4,000 centres"):
            jax.eval_shape(jax.grad(loss), *arguments)


def test_it_is_stable_in_float32_with_crowded_and_repeated_centres():
    rows, targets = noisy_table(5000)
    centres = np.vstack([rows[:300], rows[:5]])
    double, single = (
        jk.ridge(jk.gaussian(), rows.astype(t), targets.astype(t), 0.01, solver=Nystrom(centres))
        for t in "df"
    )
    assert single.predict(Z).dtype == np.float32
    close(single.predict(Z), double.predict(Z), 0.02)
    assert 0 <= single.variance(Z).min() <= single.variance(Z).max() < 1e-3


@pytest.mark.parametrize("n", [101, 33_000], ids=["whole", "streamed"])
def test_a_huge_penalty_drops_its_row_in_float32(n):
    rows, targets = (part.astype("f") for part in noisy_table(n))
    is_kept, solver = np.arange(n) % 2 == 0, Nystrom(X[:5])
    model = jk.ridge(K, rows, targets, np.where(is_kept, 0.1, 1e37), solver=solver)
    truth = jk.ridge(K, rows[is_kept], targets[is_kept], 0.1, solver=solver)
    close(model.predict(Z), truth.predict(Z), 1e-3)


def test_centres_move_only_when_asked():
    held, moved = (
        jk.learn(K, X, y, solver=Nystrom(6, learn_centers=learn), steps=25)
        for learn in (False, True)
    )
    assert np.isin(held.points, X).all() and not np.isin(moved.points, X).any()
    assert moved.history.min() < held.history.min() - 1
    close(moved.solver.centers, moved.points, 0)


def test_rows_of_weight_zero_are_not_drawn():
    kept = WEIGHTS > 0
    model = jk.ridge(K, X, y, 0.1, weights=WEIGHTS, solver=Nystrom(9))
    close(model.points, jk.ridge(K, X[kept], y[kept], 0.1, solver=Nystrom(9)).points, 0)


def test_the_key_picks_distinct_rows_and_frames_are_matched():
    first, second = (
        jk.ridge(K, X, y, 0.1, solver=Nystrom(40, key=jax.random.key(i))) for i in (0, 1)
    )
    assert len(np.unique(first.points, axis=0)) == 40 and (first.points != second.points).any()
    frame = pd.DataFrame(X, columns=["a", "b"])
    close(jk.ridge(K, frame, y, 0.1, solver=Nystrom(frame[["b", "a"]][:40])).points, X[:40])


@pytest.mark.parametrize(
    ("centres", "message"),
    [
        (np.zeros((10**6, 2)), r"1,000,000 centres.*GB"),
        (0, "at least 1"),
        (np.zeros((4, 3)), "3 columns.*2"),
    ],
)
def test_bad_centres(centres, message):
    with pytest.raises(jk.InputError, match=message):
        jk.ridge(K, X, y, 0.1, solver=Nystrom(centres))


def test_the_bound_needs_a_penalty():
    with pytest.raises(jk.SolveError, match="penalty above 0"):
        negative_log_likelihood(K, X, y, 0, solver=Nystrom(6))


def test_more_centres_than_rows_are_all_the_rows():
    assert len(jk.ridge(K, X, y, 0.1, solver=Nystrom(10**6)).points) == 101


@pytest.mark.slow
def test_a_model_of_measurements_keeps_only_its_centres():
    rows = jk.stack(X[:41], jk.at(X[41:71], lambda u, x: jax.grad(u)(x)))
    model = jk.ridge(K, rows, y, 0.1, solver=Nystrom(rows[[3, 44, 99, 100]]))
    assert sum(len(kind.points) for kind in model.points.kinds) == 3
    close(jk.gram(K, model.points, Z), jk.gram(K, rows, Z)[np.array([3, 44, 99, 100])])


def test_first_and_second_derivatives_equal_finite_differences():
    def loss(numbers):
        k, options = jk.gaussian(numbers[0]), {"solver": Nystrom(numbers[1] * X[:9])}
        return negative_log_likelihood(k, X, y**2 + numbers[2], 0.1, weights=WEIGHTS, **options)

    at, both = np.array([1.2, 0.9, 0.3]), jax.jit(jax.value_and_grad(loss))
    differences = finite_differences(both, at)
    close(both(at)[1], differences[:, 0], 1e-6)
    close(jax.jit(jax.hessian(loss))(at), differences[:, 1:], 1e-6)


@pytest.mark.optimized
def test_the_gradient_keeps_its_digits_in_float32_with_crowded_centres():
    def gradient(X, y):
        return jax.grad(negative_log_likelihood)(k, X, y, 0.01, solver=Nystrom(X[:300]))

    k, data = 1.0 * jk.matern(2.5), noisy_table(3000)
    double, single = (flat(jax.jit(gradient)(*(a.astype(t) for a in data))) for t in "df")
    close(single, double, 0.05)


def test_the_variance_allows_for_the_rounding_of_the_mean(rng):
    """Most rows nearly coincide, as a network can make them, so most centres do too."""
    X = np.r_[1e-4 * rng.normal(size=(4000, 2)), rng.normal(size=(2000, 2))].astype("f")
    y = np.r_[np.full(4000, 5.0), 5 * np.cos(3 * X[4000:, 0] * X[4000:, 1])].astype("f")
    for seed in range(3):
        solver = jk.solvers.Nystrom(100, key=jax.random.key(seed))
        model = jk.ridge(jk.matern(1.5, 2.0), X, y, 1e-5, solver=solver)
        wide = jk.solvers.Nystrom(np.asarray(model.points, float))
        exact = jk.ridge(model.kernel, X.astype(float), y.astype(float), 1e-5, solver=wide)
        errors = model.predict(X[:50]) - exact.predict(X[:50].astype(float))
        assert np.all(errors**2 < 9 * model.variance(X[:50]))
