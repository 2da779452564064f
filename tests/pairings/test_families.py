"""Each family of kernels with each solver, objective, `save` and estimator, under squares.

Every cell works and agrees with NumPy on the Gram matrix, or is one of the refusals that `refusal`
lists. By default each family runs under one solver and one estimator. `make test-slow` runs all.
"""

import itertools

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.stats

import jaxkern as jk
from jaxkern._points.sets import take
from jaxkern.sklearn import KernelClassifier, KernelFeatures, KernelRegressor
from tests.contract import CASES
from tests.contract.spaces import texts
from tests.contract.vectors import line, vectors
from tests.pairings.axes import SOLVERS
from tests.pairings.refusals import expecting

pytestmark = pytest.mark.end_to_end

FAMILIES = {
    "stationary": CASES["matern 3/2"],
    "markov": lambda: (jk.oscillator(2.0, 3.0) + jk.matern(0.5), line()[:, None]),
    "dot product": CASES["polynomial"],
    "sobolev": lambda: (jk.sobolev(2), line()[:, None]),
    "own": CASES["subclass"],
    "combinators": CASES["warp"],
    "features": CASES["fourier"],
    "strings": CASES["weighted degree"],
    "graphs": CASES["shortest path"],
    "nodes": CASES["graph matern"],
    "manifolds": CASES["rotations"],
    "mixed": lambda: (jk.tensor(jk.strings.weighted_degree(1), jk.gaussian()), (texts(), line())),
    "measurements": lambda: (jk.gaussian(), jk.stack(line()[:3], jk.at(line()[3:], slope))),
    "neural": lambda: (jk.neural.ntk(jk.neural.dense(1.4, 0.3), jk.neural.relu()), vectors()),
}
HAS_FEATURES, HAS_SPECTRUM = {"dot product", "features"}, {"stationary", "markov", "sobolev"}
OBJECTIVES = "negative_log_likelihood", "leave_one_out", "generalized_cv", "holdout"
ESTIMATORS = "regressor", "classifier", "nystrom", "fourier"
Y, PENALTY = np.array([0.3, -1.0, 2.0, 0.5, 1.2, 0.1]), 0.5


def slope(u, x):
    return jax.grad(u)(x)


def refusal(family, part, objective=None):
    """The reason that a pairing must give, if it is not to work."""
    if part == "Primal" and family not in HAS_FEATURES:
        return "explicit features"
    if part == "StateSpace" and family != "markov":
        return "StateSpace (needs|takes|cannot take)"
    if part == "Kronecker":  # `test_models.py` has the grids.
        return "points from jk.grid"
    if part == "fourier" and family not in HAS_SPECTRUM:
        return "known spectrum|works on numbers"
    if part in ("ConjugateGradient", "Nystrom") and objective in OBJECTIVES[1:3]:
        return "diagonal of the inverse"
    return None


def cells(parts):
    """All pairings. Those on a diagonal of the table are not marked slow."""
    return [
        pytest.param(family, part, marks=[] if (i - j) % len(parts) == 1 else pytest.mark.slow)
        for i, family in enumerate(FAMILIES)
        for j, part in enumerate(parts)
    ]


def objective(name, X):
    return jk.objectives.holdout(X, -Y) if name == "holdout" else getattr(jk.objectives, name)


def truths(K):
    A = K + PENALTY * np.eye(len(K))
    inverse = np.linalg.inv(A)
    a = inverse @ Y
    return {
        "negative_log_likelihood": -scipy.stats.multivariate_normal(cov=A).logpdf(Y),
        "leave_one_out": np.mean((a / np.diag(inverse)) ** 2),
        "generalized_cv": len(Y) * (a @ a) / np.trace(inverse) ** 2,
        "holdout": np.mean((K @ a + Y) ** 2),
        "predict": K @ a,
        "variance": np.diag(K - K @ inverse @ K),
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_objectives_give_the_reason_for_each_refusal(family):
    k, X = FAMILIES[family]()
    for part, name in itertools.product(SOLVERS, OBJECTIVES):
        if reason := refusal(family, part, name):
            with expecting(reason):
                objective(name, X)(k, X, Y, PENALTY, solver=SOLVERS[part](X))


@pytest.mark.parametrize("family", ["strings", "graphs", "nodes"])
def test_discrete_points_have_no_derivative(family):
    k, X = FAMILIES[family]()
    with expecting("no derivative in them|between the nodes of a graph"):
        jk.gram(2.0 * k, jk.at(X, slope))


@pytest.mark.parametrize("dtype", [int, float])
def test_a_time_beside_a_node_has_a_derivative(dtype):
    k, nodes = FAMILIES["nodes"]()
    rates = jk.at((nodes.astype(dtype), line()), lambda u, x: slope(u, x)[1])
    squares = np.subtract.outer(line(), line()) ** 2
    expected = jk.gram(k, nodes) * (1 - squares) * np.exp(-squares / 2)
    np.testing.assert_allclose(jk.gram(jk.tensor(k, jk.gaussian()), rates), expected, atol=1e-12)


def test_state_space_counts_the_columns_before_the_lengthscales():
    with expecting("on a line, but X has 2 columns"):
        jk.ridge(jk.matern(1.5, [1.0, 2.0]), np.eye(2), Y[:2], 1.0, solver=jk.solvers.StateSpace())


@pytest.mark.parametrize(("family", "part"), cells(SOLVERS))
def test_solver_with_objectives_and_save(family, part, tmp_path):
    k, X = FAMILIES[family]()
    k, solver, K = 1.0 * k, SOLVERS[part](X), np.asarray(jk.gram(k, X))
    with expecting(reason := refusal(family, part)):
        jk.save(tmp_path / "model", jk.ridge(k, X, Y, PENALTY, solver=solver))
    if reason:
        return
    model, truth = jk.load(tmp_path / "model", like=(k, X)), truths(K)
    for question in "predict", "variance":
        np.testing.assert_allclose(getattr(model, question)(X), truth[question], atol=1e-6)

    names = [name for name in OBJECTIVES if not refusal(family, part, name)]
    scores = lambda k: [objective(name, X)(k, X, Y, PENALTY, solver=solver) for name in names]
    scaled = lambda c: scores(jk.with_parameters(k, {"scale": c}))
    values, slopes = eqx.filter_jit(lambda c: jax.jvp(scaled, (c,), (c,)))(np.ones(()))
    above, below = truths(K * (1 + 1e-6)), truths(K * (1 - 1e-6))
    for name, value, found in zip(names, values, slopes, strict=True):
        expected = truth[name], (above[name] - below[name]) / 2e-6
        np.testing.assert_allclose((value, found), expected, atol=1e-5)


@pytest.mark.parametrize(("family", "part"), cells(ESTIMATORS))
def test_estimator(family, part):
    k, X = FAMILIES[family]()
    K = np.asarray(jk.gram(k, X))
    if part == "regressor":
        fitted = KernelRegressor(k, penalty=PENALTY).fit(X, Y)
        K = np.asarray(jk.gram(fitted.kernel_, X))
        expected = K @ np.linalg.solve(K + fitted.penalty_ * np.eye(6), Y)
        np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-6)
    elif part == "classifier":
        fitted = KernelClassifier(k, penalty=PENALTY, learn=False).fit(X, Y > 0.4)
        expected = K @ np.linalg.solve(K + PENALTY * np.eye(6), np.sign(Y - 0.4))
        np.testing.assert_allclose(fitted.decision_function(X), expected, atol=1e-6)
    else:
        transformer = KernelFeatures(k, count=20_000, method=part, random_state=0)
        with expecting(refusal(family, part)):
            Phi = transformer.fit(X).transform(take(X, np.arange(6)))
            np.testing.assert_allclose(Phi @ Phi.T, K, atol=0.03 if part == "fourier" else 1e-6)
