"""Learning on standardised airfoil in a cold process: imports and compilation are included."""

import numpy as np

from bench.harness import compare, has_data, jax_in_float64, timed, uci


def measure(learn):
    X, y = ((part - part.mean(axis=0)) / part.std(axis=0) for part in uci("airfoil"))
    result = timed(lambda: learn(X, y), repeats=0)
    result.note = f"negative log likelihood {result.value:.2f}"
    return result


def jaxkern():
    def learn(X, y):
        jax_in_float64()
        import jaxkern as jk

        return jk.learn(1.0 * jk.gaussian(np.ones(5)), X, y, 0.1, progress=False).history.min()

    return measure(learn)


def sklearn():
    def learn(X, y):
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        k = 1.0 * kernels.RBF(np.ones(5)) + kernels.WhiteKernel(0.1)
        return -GaussianProcessRegressor(k).fit(X, y).log_marginal_likelihood_value_

    return measure(learn)


def run(large, rate):
    title = "learn on airfoil, from a cold process"
    if has_data(title):
        compare(title, {"jaxkern": jaxkern, "sklearn": sklearn})
