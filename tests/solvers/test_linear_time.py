"""What is written above the factor gives the dense answers under `StateSpace` and `Vecchia`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from tests.truth import close

pytestmark = pytest.mark.slow  # Each case compiles for ten seconds or more.

rng = np.random.default_rng(0)
T, NEW = rng.uniform(0, 10, 70).round(1), np.array([-1.0, 2.0, 4.44, 11.0])  # Two chunks.
Y, WEIGHTS = np.sin(T) + 0.1 * rng.normal(size=len(T)), rng.choice([0, 0.5, 2], len(T))
COUNTS, K, DENSE = rng.poisson(np.exp(Y)), 1.3 * jk.matern(1.5, 2.0), jk.solvers.Cholesky()
SOLVERS = jk.solvers.StateSpace(), jk.solvers.Vecchia(len(T) + len(NEW))
JOBS = {
    "trend": (np.c_[Y, T * Y], {"trend": 1}),
    "poisson": (COUNTS, {"loss": jk.losses.poisson(), "trend": 1}),
    "student_t": (Y + 5 * (T[0] == T), {"loss": jk.losses.student_t()}),
}


def same(found, expected, tolerance=1e-6):
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        close(one, other, tolerance)


def answers(model):
    return model.predict(NEW), model.variance(NEW)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_losses_and_trends_with_weights_save_and_update(solver, job, tmp_path):
    y, options = JOBS[job]

    def results(solver):
        given = {"weights": WEIGHTS, "solver": solver, **options}
        jk.save(tmp_path / "model", model := jk.ridge(K, T, y, 0.1, **given))
        grown = jk.load(tmp_path / "model").update(NEW, y[: len(NEW)])
        score = lambda k: jk.objectives.negative_log_likelihood(k, T, y, 0.1, **given)
        return answers(model), answers(grown), jax.jit(jax.value_and_grad(score))(K)

    same(results(solver), results(DENSE))


def test_a_model_has_every_method_where_none_picks_the_state_space(tmp_path):
    t = np.random.default_rng(1).uniform(0, 50, 2001)
    slopes = jk.at(NEW, lambda u, x: jax.grad(u)(x))

    def results(model):
        jk.save(tmp_path / "model", roomy := model.reserve(len(t) + len(NEW)))
        others = [
            pickle.loads(pickle.dumps(model)),
            jax.jit(lambda model: model.update(NEW, jnp.ones(4)))(roomy),
            jk.load(tmp_path / "model").update(NEW, np.ones(4)),
            model.update(slopes, np.ones(4)),  # These lie on no line, so it picks again.
        ]
        draws = model.sample(NEW, 2), model.sample_paths(2, features=16)(1.0)
        own = model.function(1.0), model.coefficients, model.predictive(NEW).variance
        return list(map(answers, others)), draws, own, model.covariance(slopes)

    found, expected = (jk.ridge(K, t, np.sin(t), 0.1, mean=0.3, solver=s) for s in (None, DENSE))
    assert isinstance(found.solver, jk.solvers.StateSpace)
    same(results(found), results(expected), 1e-7)
