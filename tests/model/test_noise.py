"""Noise that varies with x, and known errors."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxkern as jk

K = 1.5 * jk.matern(1.5)
likelihood = jk.objectives.negative_log_likelihood


class Line(eqx.Module):
    slope: jax.Array

    def __call__(self, x):
        return self.slope * x


@pytest.fixture
def rows(rng):
    x = np.sort(rng.uniform(0, 4, 30))
    return x, np.sin(x), rng.uniform(0.5, 2, 30), rng.uniform(0.1, 0.5, 30)


def exact(x, y, noise, z):
    A, cross = jk.gram(K, x) + np.diag(noise), np.asarray(jk.gram(K, z, x))
    variance = 1.5 - np.sum(cross * np.linalg.solve(A, cross.T).T, axis=1)
    return cross @ np.linalg.solve(A, y), variance, -stats.multivariate_normal(cov=A).logpdf(y)


@pytest.mark.halved
@pytest.mark.parametrize(
    "solver",
    [
        None,
        jk.solvers.StateSpace(),
        *(
            pytest.param(solver, marks=pytest.mark.end_to_end)
            for solver in (jk.solvers.ConjugateGradient(), jk.solvers.Vecchia(30))
        ),
    ],
    ids=repr,
)
def test_the_noise_of_a_row_is_its_error_and_the_penalty_over_its_weight(solver, rows):
    (x, y, w, e), z = rows, np.array([0.5, 3.0])
    penalty, options = jk.varying(Line(jnp.array(0.5)), 0.1), {"weights": w, "errors": e}
    mean, variance, expected = exact(x, y, e**2 + 0.1 * np.exp(x / 2) / w, z)
    assert likelihood(K, x, y, penalty, solver=solver, **options) == pytest.approx(expected)
    model = jk.ridge(K, x, y, penalty, solver=solver, **options)
    np.testing.assert_allclose(model.noise(z), 0.1 * np.exp(z / 2))
    found = model.predictive(z, weights=[2, 4], errors=[0.3, 0.0])
    np.testing.assert_allclose(found.mean, mean, rtol=1e-6)
    new = model.noise(z) / np.array([2, 4]) + np.array([0.09, 0])
    np.testing.assert_allclose(found.variance, variance + new, rtol=1e-6)
    assert model.penalty == pytest.approx(0.1)


@pytest.mark.parametrize("is_reserved", [False, True])
def test_new_rows_bring_their_own_errors(is_reserved, rows, tmp_path):
    x, y, _, e = rows
    model = jk.ridge(K, x[:20], y[:20], jk.varying(Line(jnp.array(0.5)), 0.1))
    jk.save(tmp_path / "model.npz", model.reserve(32) if is_reserved else model)
    model = jk.load(tmp_path / "model.npz", like=model).update(x[20:25], y[20:25], errors=e[20:25])
    noise = 0.1 * np.exp(x / 2) + np.r_[np.zeros(20), e[20:25] ** 2, np.zeros(5)]
    np.testing.assert_allclose(model.update(x[25:], y[25:]).variance(x), exact(x, y, noise, x)[1])


@pytest.mark.end_to_end
def test_learning_finds_the_jitter_and_how_it_varies(rng):
    x, errors = rng.uniform(0, 4, 800), rng.uniform(0.02, 0.3, 800)
    y = np.sin(x) + np.sqrt(errors**2 + 0.01 * np.exp(x)) * rng.normal(size=800)
    model = jk.learn(K, x, y, jk.varying(Line(jnp.array(0.0))), errors=errors)
    np.testing.assert_allclose(model.noise([1.0, 4.0]), 0.01 * np.exp([1.0, 4.0]), rtol=0.3)
    assert "Line(slope=" in repr(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": eqx.nn.Linear("scalar", "scalar", key=jax.random.key(0))}, r"jk\.varying"),
        ({"penalty": jk.varying(jnp.sin), "loss": jk.losses.poisson()}, "no level of noise"),
        ({"penalty": jk.varying(lambda x: jnp.ones(2))}, "one real number"),
        ({"errors": [1, 1], "loss": jk.losses.student_t()}, "for squares"),
        ({"errors": [1, -1]}, "errors must not be negative"),
        ({"errors": [1, 1, 1]}, "one for each of the 2 rows"),
    ],
)
def test_noise_that_cannot_work_is_refused(options, message):
    with pytest.raises(jk.InputError, match=message):
        jk.ridge(K, [0.0, 1.0], [1, 2], **{"penalty": 1.0} | options)


def test_centres_keep_the_errors_of_earlier_rows(rows):
    (x, y, _, e), solver = rows, jk.solvers.Nystrom(np.linspace(0, 4, 8))
    grown = jk.ridge(K, x[:20], y[:20], 0.01, errors=e[:20], solver=solver).update(x[20:], y[20:])
    whole = jk.ridge(K, x, y, 0.01, errors=e * (np.arange(30) < 20), solver=solver)
    np.testing.assert_allclose(grown.variance(x), whole.variance(x), rtol=1e-6)
