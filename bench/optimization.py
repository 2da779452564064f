"""30 rounds of Bayesian optimisation on Branin, relearning in each, written plainly, in float64.

Both libraries start from the same five points and learn a Matérn 5/2 by L-BFGS. The next point has
the best expected improvement among the same candidates: random ones, and some near the best so far.
The time is that of the CPU, with compilation and without imports.
"""

import time
import warnings

import numpy as np
import scipy.stats

from bench.harness import Result, compare, jax_in_float64

LEAST = 5 / (4 * np.pi)


def branin(U):
    a, b = 15 * U[:, 0] - 5, 15 * U[:, 1]
    return (
        (b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6) ** 2 + (10 - LEAST) * np.cos(a) + 10
    )


def optimise(posterior):
    """`posterior(X, y, Z)` learns a model, and gives its means and variances at `Z`."""
    generator, start = np.random.default_rng(0), time.process_time()
    X = generator.uniform(size=(5, 2))
    for _ in range(30):
        y = branin(X)
        near = X[y.argmin()] + 0.02 * generator.normal(size=(500, 2))
        Z, y = (
            np.vstack([generator.uniform(size=(1500, 2)), near.clip(0, 1)]),
            (y - y.mean()) / y.std(),
        )
        mean, variance = map(np.asarray, posterior(X, y, Z))
        std = np.sqrt(variance.clip(1e-30))
        z = (y.min() - mean) / std
        X = np.vstack(
            [X, Z[np.argmax(std * (z * scipy.stats.norm.cdf(z) + scipy.stats.norm.pdf(z)))]]
        )
    return Result(time.process_time() - start, note=f"regret {branin(X).min() - LEAST:.1e}")


def jaxkern():
    jax_in_float64()
    import jaxkern as jk

    def posterior(X, y, Z):
        model = jk.learn(1.0 * jk.matern(2.5, [0.3, 0.3]), X, y, progress=False)
        return model.predict(Z), model.variance(Z)

    return optimise(posterior)


def gpytorch():
    import gpytorch as gpt
    import torch

    torch.set_default_dtype(torch.float64)
    warnings.simplefilter("ignore", gpt.utils.warnings.NumericalWarning)

    class Process(gpt.models.ExactGP):
        def __init__(self, X, y):
            floor = gpt.constraints.GreaterThan(1e-8)
            super().__init__(X, y, gpt.likelihoods.GaussianLikelihood(noise_constraint=floor))
            self.k = gpt.kernels.ScaleKernel(gpt.kernels.MaternKernel(2.5, ard_num_dims=2))
            self.k.base_kernel.lengthscale, self.k.outputscale, self.likelihood.noise = (
                0.3,
                1.0,
                0.1,
            )

        def forward(self, X):
            return gpt.distributions.MultivariateNormal(torch.zeros(len(X)), self.k(X))

    def posterior(X, y, Z):
        X, y, Z = map(torch.tensor, (X, y, Z))
        model = Process(X, y)
        likelihood = gpt.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.LBFGS(
            model.parameters(), max_iter=100, line_search_fn="strong_wolfe"
        )

        def closure():
            optimizer.zero_grad()
            (loss := -likelihood(model(X), y)).backward()
            return loss

        optimizer.step(closure)
        with torch.no_grad():
            found = model.eval()(Z)
            return found.mean, found.variance

    return optimise(posterior)


def run(large, rate):
    title = "Bayesian optimisation on Branin, 30 rounds, in CPU seconds"
    compare(title, {"jaxkern": jaxkern, "gpytorch": gpytorch})
