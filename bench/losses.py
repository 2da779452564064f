"""The logistic loss: Laplace's likelihood with its gradient, and Nyström on many rows."""

import numpy as np
import scipy

from bench.harness import compare, jax_in_float64, synthetic, timed

LENGTHSCALES = np.linspace(1.5, 3, 6)
# At its default of 1e-4, scikit-learn stops early, with a test loss of 0.3988 in place of 0.3958.
PEER_TOLERANCE = 1e-5


def labelled(rows, columns, seed=0):
    X, f = synthetic(rows, columns, seed)
    return X, 1.0 * (3 * f + np.random.default_rng(seed + 9).logistic(size=rows) > 0)


def jaxkern_step(rows):
    jax = jax_in_float64()
    import jaxkern as jk

    (X, y), loss = labelled(rows, 6), jk.losses.logistic()
    objective = lambda k, X, y: jk.objectives.negative_log_likelihood(k, X, y, 1.0, loss=loss)
    step, k = jax.jit(jax.value_and_grad(objective)), 4.0 * jk.gaussian(LENGTHSCALES)
    return timed(lambda: np.hstack(jax.tree.leaves(step(k, X, y))), repeats=5)


def sklearn_step(rows):
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    k = 4.0 * kernels.RBF(LENGTHSCALES)
    fitted = GaussianProcessClassifier(k, optimizer=None).fit(*labelled(rows, 6))
    step = lambda: -np.hstack(fitted.log_marginal_likelihood(k.theta, eval_gradient=True))
    return timed(step, repeats=5)


def measure(logits, rows, centres):
    (X, y), (X_test, y_test) = labelled(rows, 8), labelled(50_000, 8, seed=1)
    result = timed(lambda: logits(X, y, X[:centres], X_test), repeats=0)
    result.value = -np.mean(scipy.special.log_expit((2 * y_test - 1) * result.value))
    result.note = f"test log loss {result.value:.5f}"
    return result


def jaxkern_nystrom(rows, centres):
    jax_in_float64()
    import jaxkern as jk

    def logits(X, y, Z, X_test):
        options = {"loss": jk.losses.logistic(), "solver": jk.solvers.Nystrom(Z)}
        return jk.ridge(jk.gaussian(2.0), X, y, 0.1, **options).predict(X_test)

    return measure(logits, rows, centres)


def sklearn_nystrom(rows, centres):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression

    def logits(X, y, Z, X_test):
        features = Nystroem(gamma=1 / 8, n_components=len(Z)).fit(Z)
        peer = LogisticRegression(C=10, fit_intercept=False, tol=PEER_TOLERANCE, max_iter=10_000)
        return peer.fit(features.transform(X), y).decision_function(features.transform(X_test))

    return measure(logits, rows, centres)


def run_step(large, rate):
    rows = 10_000 if large else 2500
    title = f"Logistic likelihood and gradient, n = {rows:,}, 6 lengthscales"
    compare(title, {"jaxkern": jaxkern_step, "sklearn": sklearn_step}, rows, tolerance=1e-6)


def run_nystrom(large, rate):
    title = "Logistic Nystrom, 500,000 rows, 1,000 centres, compilation included"
    contestants = {"jaxkern": jaxkern_nystrom, "sklearn": sklearn_nystrom}
    compare(title, contestants, 500_000, 1000, tolerance=1e-3)
