"""What every solver promises, checked against NumPy on the matrix of the system."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern.solvers._choice import choose, has_leave_one_out
from tests.solvers import toy
from tests.truth import close, flat, noisy_table, strict

X, Y = noisy_table(14, outputs=2)
Z, B = noisy_table(4, seed=1)[0], np.random.default_rng(2).normal(size=(14, 3))
WEIGHTS, PENALTY = np.arange(14) % 4 / 2, np.linspace(0.1, 0.4, 14)
K = 0.7 * jk.polynomial(2, 0.5)  # It has features, which Primal needs.
SOLVERS = {
    "Cholesky": jk.solvers.Cholesky(),
    "ConjugateGradient": jk.solvers.ConjugateGradient(tolerance=1e-12),
    "Eigen": jk.solvers.Eigen(),
    "Nystrom": jk.solvers.Nystrom(X[:6]),  # These span the six features, so it is exact.
    "Primal": jk.solvers.Primal(),
    "Vecchia": jk.solvers.Vecchia(13),  # With every neighbour it is exact.
    "toy": toy.Elimination(),
}
each_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


def polynomial(X, Z, scale=0.7):
    return scale * (X @ Z.T + 0.5) ** 2


def truths(scale):
    """The likelihood, mean and covariance, from the rows that are present."""
    kept = WEIGHTS > 0
    A = polynomial(X[kept], X[kept], scale) + np.diag(PENALTY[kept] / WEIGHTS[kept])
    gain = np.linalg.solve(A, polynomial(X[kept], Z, scale)).T
    likelihood = -scipy.stats.multivariate_normal(cov=A).logpdf(Y[kept].T).sum()
    return (
        likelihood,
        gain @ Y[kept],
        polynomial(Z, Z, scale) - gain @ polynomial(X[kept], Z, scale),
    )


def test_every_solver_is_under_contract():
    apart = "StateSpace", "Kronecker"  # They cannot take these points, and have files of their own.
    assert {*SOLVERS, *apart} == {*jk.solvers.__all__, "toy"} - {"Solver", "Factor", "System"}


@each_solver
def test_the_factor_is_that_of_the_matrix(solver):
    @eqx.filter_jit
    def answers(problem):
        factor = choose(solver, problem).factor(problem.system())
        diagonal = factor.inverse_diagonal() if has_leave_one_out(solver) else None
        return factor.solve(jnp.asarray(B)), factor.likelihood_terms(), factor.log_det(), diagonal

    with strict():
        x, (form, _, report), log_det, diagonal = answers(as_problem(K, X, Y, PENALTY, WEIGHTS))
    roots, kept = np.sqrt(WEIGHTS)[:, None], WEIGHTS > 0
    matrix = (roots * polynomial(X, X) * roots.T + np.diag(PENALTY))[np.ix_(kept, kept)]
    inverse, b = np.linalg.inv(matrix), (roots * Y)[kept]
    assert report.ok and report.residual < 1e-9
    close(x[kept], inverse @ B[kept])
    close(form, np.sum(b * (inverse @ b)))
    close(log_det, np.linalg.slogdet(matrix)[1], 1e-8)
    if diagonal is not None:
        close(diagonal[kept], np.diag(inverse))


@each_solver
def test_likelihood_and_posterior_with_their_derivatives(solver):
    def answers(scale):
        k, options = scale * K.kernel, {"weights": WEIGHTS, "solver": solver}
        model = jk.ridge(k, X, Y, PENALTY, **options)
        likelihood = jk.objectives.negative_log_likelihood(k, X, Y, PENALTY, **options)
        return likelihood, model.predict(Z), model.covariance(Z)[..., 0]

    values, derivatives = jax.jit(lambda s: jax.jvp(answers, (s,), (1.0,)))(0.7)
    differences = jax.tree.map(lambda a, b: (a - b) / 2e-5, truths(0.70001), truths(0.69999))
    for number, (value, derivative) in enumerate(zip(values, derivatives, strict=True)):
        close(value, truths(0.7)[number], 1e-7)
        close(derivative, differences[number], 1e-5)


@pytest.mark.halved
@each_solver
def test_under_vmap_a_failure_is_its_own(solver):
    def answers(y, penalty):
        model = jk.ridge(K, X, y, penalty, solver=solver)
        return model.report.ok, model.predict(Z)

    ok, predictions = jax.jit(jax.vmap(answers))(Y.T, np.array([-1.0, 0.3]))
    assert ok.tolist() == [False, True] and np.isnan(predictions[0]).all()
    expected = polynomial(Z, X) @ np.linalg.solve(polynomial(X, X) + 0.3 * np.eye(14), Y[:, 1])
    close(predictions[1], expected)


APPROXIMATE = SOLVERS | {
    "Nystrom": jk.solvers.Nystrom(4),
    "StateSpace": jk.solvers.StateSpace(),
    "Vecchia": jk.solvers.Vecchia(2),
}


@pytest.mark.halved
@pytest.mark.parametrize("name", APPROXIMATE)
def test_tracing_changes_no_value(name):
    """The lengthscales are far from the spreads of the columns, and some rows are absent."""
    k = 1.0 * jk.matern(1.5, [0.3, 30.0])
    k = {"Primal": K, "StateSpace": 1.0 * jk.select(jk.matern(1.5), 0)}.get(name, k)

    def answers(k, X=X, y=Y, weights=WEIGHTS, Z=Z):
        options = {"weights": weights, "solver": APPROXIMATE[name]}
        model = jk.ridge(k, X, y, 0.1, **options)
        likelihood = jk.objectives.negative_log_likelihood(k, X, y, 0.1, **options)
        return likelihood, model.predict(Z), model.variance(Z)

    expected = answers(k)
    for traced in jax.jit(answers)(k), jax.jit(answers)(k, X, Y, WEIGHTS, Z):
        for found, value in zip(traced, expected, strict=True):
            close(found, value, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "y, options",
    [(Y[:, 0] > 0, {"loss": jk.losses.logistic()}), (Y, {"trend": 1})],
    ids=["loss", "trend"],
)
def test_a_new_solver_gains_losses_and_trends(y, options):
    def answers(solver):
        model = jk.ridge(k := jk.gaussian(), X, y, 0.5, solver=solver, **options)
        likelihood = jk.objectives.negative_log_likelihood(k, X, y, 0.5, solver=solver, **options)
        return flat((likelihood, model.predict(Z), model.variance(Z)))

    close(answers(toy.Elimination()), answers(None))


def test_a_wrong_solve_of_a_new_solver_is_caught():
    class Halved(toy.EliminationFactor):
        def solve(self, b):
            return super().solve(b) / 2

    class Wrong(toy.Elimination):
        def factor(self, system):
            return Halved(system, super().factor(system).lu)

    with pytest.raises(jk.SolveError):
        jk.ridge(K, X, Y, 0.1, solver=Wrong())


def test_a_new_solver_learns_and_explains_its_failures():
    k, y = 1.0 * jk.gaussian(), Y[:, 0]
    options = {"objective": jk.objectives.leave_one_out, "steps": 5}
    found, expected = (jk.learn(k, X, y, solver=s, **options) for s in (toy.Elimination(), None))
    close(found.history, expected.history, 1e-7)
    close(found.sample(Z, 2), expected.sample(Z, 2), 1e-6)
    with pytest.raises(jk.SolveError, match="repeated rows"):
        jk.ridge(k, [0.0, 0.0], [1.0, 2.0], 0, solver=toy.Elimination())
