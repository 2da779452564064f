"""Sample a kernel's parameters with NumPyro's NUTS, where `learn` gives only their best values."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from numpyro.distributions import LogNormal
from numpyro.infer import MCMC, NUTS

import jaxkern as jk

rng = np.random.default_rng(0)
x = rng.uniform(0, 6, 20)
y = np.sin(x) + 0.2 * rng.normal(size=20)

scale = jk.positive(1.0, prior=jk.priors.log_normal(0, 1))
k = scale * jk.matern(2.5, jk.positive(1.0, prior=jk.priors.gamma(3, 1.5)))
noise = jk.positive(0.1, prior=LogNormal(-3.0, 1.0))  # NumPyro's distributions are priors too.


def potential(parameters):
    """The sampler moves the stored leaves, so it needs their density: that is `raw=True`."""
    k, noise = parameters
    misfit = jk.objectives.negative_log_likelihood(k, x, y, noise)
    return misfit - jk.log_prior(parameters, raw=True)


sampler = MCMC(NUTS(potential_fn=potential), num_warmup=200, num_samples=400, progress_bar=False)
sampler.run(jax.random.key(0), init_params=(k, noise))
kernels, _ = sampler.get_samples()  # One kernel, whose parameters have an axis of samples.

best = jk.learn(k, x, y, noise).kernel
lengthscales = np.asarray(kernels.kernel.lengthscale)
print(
    f"best lengthscale {best.kernel.lengthscale:.2f}, 90% in {np.percentile(lengthscales, [5, 95])}"
)

figure, ax = plt.subplots(figsize=(5, 4), layout="constrained")
ax.loglog(lengthscales, kernels.scale, ".", alpha=0.4, label="NUTS")
ax.plot(best.kernel.lengthscale, best.scale, "*", markersize=15, label="learn")
ax.set(xlabel="lengthscale", ylabel="amplitude")
ax.legend()
figure.savefig("hyperparameter_posterior.png", dpi=120)
