"""200 models of 30 rows each, learned by `jit(vmap(learn))` and by a loop, warm, in float64."""

import numpy as np

from bench.harness import compare, jax_in_float64, timed


def measure(learn):
    generator = np.random.default_rng(0)
    X = generator.uniform(0, 6, (200, 30, 1))
    y = np.sin(generator.uniform(0.5, 2, (200, 1)) * X[..., 0]) + 0.1 * generator.normal(
        size=(200, 30)
    )
    result = timed(lambda: learn(X, y))
    result.note = f"mean negative log likelihood {result.value.mean():.6f}"
    return result


def jaxkern():
    jax = jax_in_float64()
    import jaxkern as jk

    learn = jax.jit(jax.vmap(lambda X, y: jk.learn(1.0 * jk.gaussian(), X, y, 0.1)))
    return measure(lambda X, y: np.nanmin(learn(X, y).history, axis=1))


def sklearn():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def learn(X, y):
        regressor = GaussianProcessRegressor(
            1.0 * kernels.RBF() + kernels.WhiteKernel(0.1), alpha=0
        )
        return -regressor.fit(X, y).log_marginal_likelihood_value_

    return measure(lambda X, y: list(map(learn, X, y)))


def run(large, rate):
    results = compare("200 models of 30 rows", {"jaxkern": jaxkern, "sklearn": sklearn})
    if "sklearn" in results:
        excess = results["jaxkern"].value - results["sklearn"].value
        higher, lower = np.sum(excess > 1e-4), np.sum(excess < -1e-4)
        print(f"jaxkern's objective is higher by over 1e-4 in {higher}, and lower in {lower}")
