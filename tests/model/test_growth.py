"""`update` and `reserve` give what `ridge` gives on all the rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from tests.contract.spaces import texts
from tests.truth import BUILT_IN, close, finite_differences, noisy_table

X, Y = noisy_table(14, outputs=2)
Z, WEIGHTS = noisy_table(4, seed=1)[0], np.append(np.ones(9), [2, 0, 0.5, 1, 3])
K = 1.3 * jk.matern(1.5)


def same(found, expected, Z=Z):
    close(found.predict(Z), expected.predict(Z), 1e-7)
    close(found.variance(Z), expected.variance(Z), 1e-7)


@pytest.mark.halved
@pytest.mark.parametrize("name", BUILT_IN)
def test_update_equals_ridge_also_after_loading(name, tmp_path):
    solver = jk.solvers.Nystrom(X[:6]) if name == "Nystrom" else getattr(jk.solvers, name)()
    k, options = jk.polynomial(2) if name == "Primal" else K, {"mean": 0.3, "solver": solver}
    k = jk.select(k, 0) if name == "StateSpace" else k
    jk.save(tmp_path / "model", jk.ridge(k, X[:9], Y[:9], 0.1, **options))
    found = jk.load(tmp_path / "model").update(X[9:], Y[9:], weights=WEIGHTS[9:])
    expected = jk.ridge(k, X, Y, 0.1, weights=WEIGHTS, **options)
    same(found, expected)
    if name != "Vecchia":
        close(found.coefficients, expected.coefficients, 1e-6)


def test_update_has_no_cubic_step_and_is_differentiable():
    def updated(scale):
        model = jk.ridge(scale * K.kernel, X[:12], Y[:12, 0], 0.1)
        return model.update(X[12:], Y[12:, 0]).variance(Z).sum()

    whole = lambda scale: jk.ridge(scale * K.kernel, X, Y[:, 0], 0.1).variance(Z).sum()
    close(jax.jit(jax.grad(updated))(1.3), finite_differences(whole, 1.3), 1e-6)
    model = jk.ridge(K, X[:12], Y[:12], 0.1)
    program = str(jax.make_jaxpr(lambda model: model.update(X[12:], Y[12:]))(model))
    assert "[2,2] = cholesky" in program and program.count("= cholesky") == 1


@pytest.mark.halved
@pytest.mark.parametrize("k", [K, jk.linear()], ids=["Cholesky", "Primal"])
def test_a_reserved_model_is_the_carry_of_a_scan(k):
    start = jk.ridge(k, X[:5], Y[:5], 0.1).reserve(16)
    add = lambda model, row: (model.update(row[0][None], row[1][None]), model.report.ok)
    model, ok = jax.lax.scan(add, start, (X[5:], Y[5:]))
    same(model, jk.ridge(k, X, Y, 0.1))
    assert ok.all() and model.points.shape == (16, 2) and not model.coefficients[14:].any()
    same(model.reserve(14), model)

    with pytest.raises(jk.InputError, match="room for 16 rows, but 18"):
        model.update(Z, Z)
    spilled = jax.jit(lambda model: model.update(Z, Z))(model)
    assert not spilled.report.ok and np.isnan(spilled.coefficients).all()


def test_integers_and_frames():
    frame = pd.DataFrame({"a": [0, 1, 2], "b": [3, 1, 0]})
    new = pd.DataFrame({"b": [0.25], "a": [1.5]})
    expected = jk.ridge(K, pd.concat([frame, new]), [1, 2, 3, 4], 0.1)
    model = jk.ridge(K, frame, [1, 2, 3], 0.1)
    for grown in model, model.reserve(4):
        same(grown.update(new, [4]), expected)


@pytest.mark.slow
def test_strings_and_measurements():
    k, y = jk.strings.weighted_degree(2), Y[:6, 0]
    grown = jk.ridge(k, texts()[:4], y[:4], 0.1).update(texts()[4:], y[4:])
    same(grown, jk.ridge(k, texts(), y, 0.1), texts())
    gradient = jk.at(X[4:5], lambda u, x: jax.grad(u)(x))
    same(
        jk.ridge(K, X[:4], y[:4], 0.1).update(gradient, y[4:]),
        jk.ridge(K, jk.stack(X[:4], gradient), y, 0.1),
    )


def test_what_cannot_grow_says_why():
    model = jk.ridge(K, X, Y, 0)
    for call, message in [
        (lambda: jk.ridge(K, X, Y, np.ones(14)).update(Z, Z), "one penalty"),
        (lambda: model.update(Z, Z[:, 0]), "2 outputs"),
        (lambda: model.reserve(13), "has 14 rows"),
        (lambda: jk.ridge(K, X, Y, 0.1, solver=jk.solvers.Nystrom(3)).reserve(20), "no rows"),
    ]:
        with pytest.raises(jk.InputError, match=message):
            call()
    with pytest.raises(jk.SolveError, match="repeated rows, such as 3 and 14"):
        model.update(X[3:4], jnp.zeros((1, 2)))
