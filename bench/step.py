"""One learning step: the value and gradient of the likelihood, in float64.

Every library gets the same logarithms of the parameters: for each term an amplitude and eight
lengthscales, and last the noise variance. The user's own kernel is 1/(1 + r²).
"""

import numpy as np

from bench.harness import compare, jax_in_float64, synthetic, timed, torch_device

KERNELS = {
    "Gaussian": ["gaussian"],
    "Matérn 5/2": ["matern"],
    "sum of both": ["gaussian", "matern"],
    "user's own": ["own"],
}


def start(terms):
    each = [[1.0 / (1 + i), *np.linspace(1.5, 3.0, 8) * (1 + i)] for i in range(len(terms))]
    return np.log([*np.ravel(each), 0.1])


def total(kernels):
    return sum(kernels[1:], kernels[0])


def time_in_jax(likelihood, terms, rows):
    jax = jax_in_float64()

    def loss(logs, X, y):
        values = jax.numpy.exp(logs)
        parts = [
            (term, p[0], p[1:]) for term, p in zip(terms, values[:-1].reshape(-1, 9), strict=True)
        ]
        return likelihood(parts, values[-1], X, y)

    step = jax.jit(jax.value_and_grad(loss))
    arguments = jax.device_put((start(terms), *synthetic(rows)))
    return timed(lambda: np.hstack(step(*arguments)), 1)


def jaxkern(terms, rows):
    import jaxkern as jk

    def cauchy(x, y, lengthscale):
        return 1 / (1 + (((x - y) / lengthscale) ** 2).sum())

    make = {
        "gaussian": jk.gaussian,
        "matern": lambda scales: jk.matern(2.5, scales),
        "own": lambda scales: jk.kernel(cauchy, lengthscale=scales),
    }

    def likelihood(parts, noise, X, y):
        k = total([amplitude * make[term](scales) for term, amplitude, scales in parts])
        return jk.objectives.negative_log_likelihood(k, X, y, noise, solver=jk.solvers.Cholesky())

    return time_in_jax(likelihood, terms, rows)


def tinygp(terms, rows):
    from tinygp import GaussianProcess, kernels, transforms

    class Cauchy(kernels.Kernel):
        def evaluate(self, x, y):
            return 1 / (1 + ((x - y) ** 2).sum())

    make = {
        "gaussian": kernels.ExpSquared,
        "matern": lambda: kernels.Matern52(distance=kernels.L2Distance()),
        "own": Cauchy,
    }

    def likelihood(parts, noise, X, y):
        k = total([a * transforms.Linear(1 / scales, make[term]()) for term, a, scales in parts])
        return -GaussianProcess(k, X, diag=noise).log_probability(y)

    return time_in_jax(likelihood, terms, rows)


def gpjax(terms, rows):
    jax_in_float64()
    import gpjax as gpx
    from gpjax.parameters import val

    class Cauchy(gpx.kernels.RBF):
        def __call__(self, x, y):
            return val(self.variance) / (1 + (((x - y) / val(self.lengthscale)) ** 2).sum())

    make = {"gaussian": gpx.kernels.RBF, "matern": gpx.kernels.Matern52, "own": Cauchy}

    def likelihood(parts, noise, X, y):
        k = total([make[term](lengthscale=scales, variance=a) for term, a, scales in parts])
        prior = gpx.gps.Prior(kernel=k, mean_function=gpx.mean_functions.Zero(), jitter=0.0)
        model = prior * gpx.likelihoods.Gaussian(obs_stddev=noise**0.5)
        return -gpx.objectives.conjugate_mll(model, gpx.Dataset(X, y[:, None]))

    return time_in_jax(likelihood, terms, rows)


def sklearn(terms, rows):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    make = {"gaussian": kernels.RBF, "matern": lambda scales: kernels.Matern(scales, nu=2.5)}
    k = total([1.0 * make[term](np.ones(8)) for term in terms]) + kernels.WhiteKernel()
    model = GaussianProcessRegressor(k, alpha=0, optimizer=None).fit(*synthetic(rows))
    return timed(lambda: -np.hstack(model.log_marginal_likelihood(start(terms), True)), 1)


def gpytorch(terms, rows):
    import gpytorch as gpt
    import torch

    torch.set_default_dtype(torch.float64)
    torch.set_default_device(torch_device())
    X, y = (torch.tensor(part) for part in synthetic(rows))

    class Cauchy(gpt.kernels.Kernel):
        has_lengthscale = True

        def forward(self, x1, x2, **options):
            scaled = x1 / self.lengthscale, x2 / self.lengthscale
            return 1 / (1 + self.covar_dist(*scaled, square_dist=True, **options))

    def logarithmic():
        return gpt.constraints.Positive(torch.exp, torch.log)

    make = {"gaussian": gpt.kernels.RBFKernel, "matern": gpt.kernels.MaternKernel, "own": Cauchy}
    parts = [
        gpt.kernels.ScaleKernel(
            make[term](ard_num_dims=8, lengthscale_constraint=logarithmic()),
            outputscale_constraint=logarithmic(),
        )
        for term in terms
    ]
    k, noise = total(parts), gpt.likelihoods.GaussianLikelihood(noise_constraint=logarithmic())
    logs = [p for part in parts for p in (part.raw_outputscale, part.base_kernel.raw_lengthscale)]
    logs.append(noise.noise_covar.raw_noise)
    torch.nn.utils.vector_to_parameters(torch.tensor(start(terms)), logs)

    def step():
        with (
            gpt.settings.max_cholesky_size(rows + 1),
            gpt.settings.fast_computations(False, False, False),
        ):
            loss = -noise(gpt.distributions.MultivariateNormal(torch.zeros(rows), k(X))).log_prob(y)
            gradient = torch.autograd.grad(loss, logs)
        return torch.cat([part.detach().ravel() for part in (loss, *gradient)]).cpu()

    return timed(step, 1)


def race(name, rows, rate):
    terms = KERNELS[name]
    contestants = {fn.__name__: fn for fn in (jaxkern, sklearn, gpytorch, gpjax, tinygp)}
    if "own" in terms or rows > 10_000:  # It has no automatic gradients, and needs 30 n² numbers.
        del contestants["sklearn"]
    title = f"Likelihood and gradient, {name}, n = {rows:,}"
    compare(title, contestants, terms, rows, tolerance=1e-6, operations=rows**3, rate=rate)


def run(large, rate):
    for rows in (20_000,) if large else (3000, 4500, 6000):
        race("Gaussian", rows, rate)


def run_kernels(large, rate):
    for name in list(KERNELS)[1:]:
        race(name, 20_000 if large else 3000, rate)
