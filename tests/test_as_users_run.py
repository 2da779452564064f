"""Each solver and each loss in float32 with the compiler's optimisations on, as users have them."""

import jax
import numpy as np
import pytest

import jaxkern as jk
from tests.truth import close

pytestmark = pytest.mark.optimized

RNG = np.random.default_rng(0)
X, NEW = np.sort(RNG.uniform(0, 6, 24)), np.linspace(0, 6, 7)
Y = np.sin(X) + 0.2 * RNG.normal(size=24)
ROUGH, FEATURED = 1.5 * jk.matern(1.5), 0.01 * jk.polynomial(2)
SOLVERS = jk.solvers


def gram(k, A, B):
    if k is FEATURED:
        return 0.01 * (A[:, None] * B[None] + 1) ** 2
    r = np.sqrt(3) * np.abs(A[:, None] - B[None])
    return 1.5 * (1 + r) * np.exp(-r)


@pytest.mark.parametrize(
    ("k", "solver"),
    [
        (ROUGH, SOLVERS.Cholesky()),
        (ROUGH, SOLVERS.Eigen()),
        (ROUGH, SOLVERS.ConjugateGradient(tolerance=1e-5)),
        (ROUGH, SOLVERS.Nystrom(X)),
        (ROUGH, SOLVERS.Vecchia(23)),
        (ROUGH, SOLVERS.StateSpace()),
        (FEATURED, SOLVERS.Primal()),
    ],
    ids=lambda part: type(part).__name__,
)
def test_solver(k, solver, x64_off):
    model = jk.ridge(k, X, Y, 0.1, solver=solver)
    gain = np.linalg.solve(gram(k, X, X) + 0.1 * np.eye(24), cross := gram(k, X, NEW))
    close(model.predict(NEW), gain.T @ Y, 1e-3)
    close(model.variance(NEW), np.diag(gram(k, NEW, NEW) - gain.T @ cross), 1e-3)


LOSSES = jk.losses


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (LOSSES.logistic(), Y > 0),
        (LOSSES.poisson(), np.round(np.exp(Y))),
        (LOSSES.student_t(), Y),
        (LOSSES.softmax(), np.eye(3)[np.digitize(Y, [-0.4, 0.4])]),
        (LOSSES.quantile(0.3), Y),
        (LOSSES.hinge(), Y > 0),
    ],
    ids=lambda part: getattr(part, "printed_name", ""),
)
def test_loss(loss, y, x64_off):
    """At the minimum, no small change of the function lowers the sum that `ridge` minimises."""
    K, y = gram(ROUGH, X, X), np.asarray(y, float).reshape(24, -1)
    model = jk.ridge(ROUGH, X, y, 1.0, loss=loss)
    a = np.asarray(model.coefficients, float)
    tried = a + 0.02 * np.concatenate(
        [0 * a[None], np.random.default_rng(1).normal(size=(200, *a.shape))]
    )
    with jax.enable_x64():
        losses = jax.jit(jax.vmap(lambda f: model.loss.formula(f, y).sum()))(K @ tried)
    totals = np.asarray(losses) + np.sum(tried * (K @ tried), axis=(1, 2)) / 2
    assert totals[0] < totals[1:].min() + 1e-4
