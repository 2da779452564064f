import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern.features._explicit import Expansion
from jaxkern.solvers import Cholesky, Primal
from jaxkern.solvers._choice import choose

RNG = np.random.default_rng(0)
X, Z, Y = RNG.uniform(-1, 1, (41, 2)), RNG.uniform(-1, 1, (5, 2)), RNG.normal(size=(41, 2))
OBJECTIVES = [
    jk.objectives.negative_log_likelihood,
    jk.objectives.leave_one_out,
    jk.objectives.generalized_cv,
    jk.objectives.holdout(Z, Y[:5]),
]


def test_features_through_every_combinator():
    k = (
        (2.0 * jk.linear() + 0.5) ** 3 * jk.select(jk.geometric(2), 1)
        + jk.modulate(jk.warp(jk.polynomial(2, 0), jnp.sin), jnp.sum)
        + jk.normalize(jk.polynomial(3))
        + jk.center(jk.power_series(jk.linear(), [1, 0, 2]), jk.measures.empirical(X))
    )
    features = jax.jit(lambda k: jax.vmap(Expansion(Z.dtype).features(k))(Z))(k)
    assert_allclose(features @ features.T, jk.gram(k, Z), atol=1e-12)


@pytest.mark.halved
@pytest.mark.parametrize("is_general", [False, True])
def test_primal_equals_dual(is_general, monkeypatch):
    k, penalty, options = 0.7 * jk.polynomial(2, 0.5), 0.1, {}
    if is_general:  # In blocks, the last of them padded.
        monkeypatch.setattr("jaxkern.solvers._low_rank.sums._MOST_CPU_ROWS", 1)
        monkeypatch.setattr("jaxkern.solvers._low_rank.sums._FEWEST_ROWS", 1)
        penalty = np.linspace(0.01, 1, 41)
        options = {"weights": np.arange(41) % 3 * 0.7, "mean": jnp.cos}

    def everything(solver):
        model = jk.ridge(k, X, Y, penalty, solver=solver, **options)
        answers = model.predict(Z), model.variance(Z), model.covariance(Z), model.coefficients
        scores = lambda *p: [f(p[0], X, Y, p[1], solver=solver, **options) for f in OBJECTIVES]
        total = lambda *p: (sum(values := scores(*p)), values)
        return answers, jax.grad(total, (0, 1), has_aux=True)(k, penalty) if is_general else scores(
            k, penalty
        )

    primal, dual = (jax.tree.leaves(jax.jit(everything)(s)) for s in (Primal(), Cholesky()))
    for found, expected in zip(primal, dual, strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def test_weights_samples_and_ordinary_least_squares():
    model = jk.ridge(jk.linear(), X, Y[:, 0], 3.0)
    matrix = X.T @ X + 3 * np.eye(2)
    assert_allclose(model.feature_weights, np.linalg.solve(matrix, X.T @ Y[:, 0]), rtol=1e-12)
    assert_allclose(np.cov(model.sample(np.eye(2), 20_000).T), 3 * np.linalg.inv(matrix), atol=7e-3)
    plain = jk.ridge(jk.linear(), X, Y[:, 0], 0.0, solver=Primal())
    assert_allclose(plain.feature_weights, np.linalg.lstsq(X, Y[:, 0])[0], rtol=1e-12)
    assert_allclose(X.T @ plain.coefficients, plain.feature_weights, rtol=1e-12)


def test_default_choice():
    chosen = lambda k, rows, penalty=0.1: type(
        choose(None, as_problem(k, X[:rows], Y[:rows], penalty))
    )
    assert (chosen(jk.polynomial(2), 7), chosen(jk.polynomial(2), 6)) == (Primal, Cholesky)
    assert chosen(jk.geometric(10**9), 41) is chosen(jk.linear() + jk.gaussian(), 41) is Cholesky
    assert chosen(jk.linear(), 3, [0.0, 1.0, 1.0]) is Cholesky


def test_ill_conditioned_float32():
    """Here the normal equations and the Gram matrix both have no digit left."""
    x = np.linspace(0, 3, 400, dtype=np.float32)
    y, k = np.sin(2 * x), jk.geometric(8) + jk.constant()
    features = np.column_stack([np.vander(x.astype(float), 9), np.ones(400)])
    stacked = np.vstack([features, 1e-2 * np.eye(10)])
    expected = features @ np.linalg.lstsq(stacked, np.append(y, np.zeros(10)))[0]
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jk.ridge(k, x, y, 1e-4).predict(x)
    assert found.dtype == np.float32
    assert_allclose(found, expected, atol=3e-4)


def test_function_is_right_at_a_tiny_penalty():
    model = jk.ridge(jk.linear(), X, X @ [1.0, -2.0], 1e-13)
    assert model.function(Z[0]) == pytest.approx(Z[0] @ [1.0, -2.0], abs=1e-12)


def test_failures():
    with pytest.raises(jk.InputError, match="nystrom"):
        jk.ridge(jk.gaussian(), X, Y, 0.1, solver=Primal())
    with pytest.raises(jk.InputError, match="too many"):
        jk.ridge(jk.geometric(10**6), X, Y, 0.1, solver=Primal())
    with pytest.raises(jk.SolveError, match="Eigen"):
        jk.ridge(jk.linear(), X[:, [0, 0]], Y[:, 0], 0.0, solver=Primal())


def test_fewer_present_rows_than_features_are_interpolated():
    model = jk.ridge(jk.polynomial(2), [0.0, 1, 2, 3], [1.0, 5, 0, 0], 0, weights=[1, 1, 0, 0])
    assert_allclose(model.predict([0.0, 1]), [1, 5])


def test_a_penalty_of_zero_gives_one_answer_traced_or_not():
    solve = lambda penalty: jk.ridge(jk.linear(), [1.0, 2, 3], [2.0, 4, 6], penalty)(1.0)
    assert_allclose([solve(0.0), jax.jit(solve)(0.0)], 2)


@pytest.mark.parametrize("offset", [0, 1000], ids=["plain sums", "conditioned"])
def test_many_rows_take_one_pass_where_that_is_accurate(offset, monkeypatch, tmp_path):
    monkeypatch.setattr("jaxkern.solvers._low_rank.feature_basis._COSTLY_NUMBERS", 0)
    x = np.linspace(-1, 1, 1100 + offset) + offset
    y, features = np.sin(3 * x), np.column_stack([np.ones_like(x), x, x**2])
    stacked = np.vstack([features, 1e-4 * np.eye(3)])
    expected = np.linalg.lstsq(stacked, np.append(y, np.zeros(3)), rcond=1e-18)[0]
    model = jk.ridge(jk.geometric(2), x, y, 1e-8)
    assert_allclose(model.predict(x), features @ expected, atol=1e-7)
    jk.save(tmp_path / "model", model)
    assert_allclose(jk.load(tmp_path / "model").coefficients, model.coefficients)
    if not offset:
        assert_allclose(features.T @ model.coefficients, expected, atol=1e-4)
