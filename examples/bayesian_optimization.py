"""Minimise the Branin function in 35 evaluations, by expected improvement and by Thompson sampling.

The model has room reserved for all rows, so the acquisition functions are compiled only once.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm

import jaxkern as jk

jax.config.update("jax_enable_x64", True)  # Near the minimum the points are close together.

FIRST, ROUNDS, LEAST = 5, 30, 5 / (4 * np.pi)


def branin(points):
    """On the unit square, where it has three minima of value LEAST."""
    a, b = 15 * points[..., 0] - 5, 15 * points[..., 1]
    bowl = (b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6) ** 2
    return bowl + (10 - LEAST) * np.cos(a) + 10


def log_expected_improvement(model, candidates, best, key):
    """log(σ (φ(z) + z Φ(z))), which stays finite where the improvement itself rounds to 0.

    Far below 0 the two terms cancel, so there it is their asymptotic series. Ament et al. (2023),
    "Unexpected improvements to expected improvement", show why that matters.
    """
    std = jnp.sqrt(model.variance(candidates) + 1e-30)
    z = (best - model.predict(candidates)) / std
    near, far = jnp.maximum(z, -20), jnp.minimum(z, -20)
    direct = jnp.log(norm.pdf(near) + near * norm.cdf(near))
    series = norm.logpdf(far) - jnp.log(far**2) + jnp.log1p(-3 / far**2 + 15 / far**4)
    return jnp.log(std) + jnp.where(z > -20, direct, series)


def thompson_sampling(model, candidates, best, key):
    """The next point is the minimum of one draw from the posterior."""
    return -jax.vmap(model.sample_paths(1, key=key))(candidates)[:, 0]


def minimise(acquisition):
    rng, score = np.random.default_rng(0), jax.jit(acquisition)
    X = rng.uniform(size=(FIRST, 2))
    for turn in range(ROUNDS):
        y = branin(X)
        if turn % 3 == 0:  # In between, the kernel stays, and each new row costs only O(n²).
            k = y.var() * jk.matern(2.5, [0.3, 0.3])
            model = jk.learn(k, X, y, mean=y.mean(), steps=30).reserve(FIRST + ROUNDS)
        near = X[y.argmin()] + 0.02 * rng.normal(size=(500, 2))
        candidates = np.vstack([rng.uniform(size=(1500, 2)), near.clip(0, 1)])
        chosen = candidates[[np.argmax(score(model, candidates, y.min(), jax.random.key(turn)))]]
        model, X = model.update(chosen, branin(chosen)), np.vstack([X, chosen])
    return X


figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 200)] * 2), axis=-1)
left.contour(grid[..., 0], grid[..., 1], np.log(branin(grid)), 12, colors="0.8", linewidths=0.8)
for acquisition in log_expected_improvement, thompson_sampling:
    X, name = minimise(acquisition), acquisition.__name__.replace("_", " ")
    regret = np.minimum.accumulate(branin(X)) - LEAST
    print(f"{name}: {regret[-1]:.1e} above the minimum after {len(X)} evaluations")
    left.scatter(*X[FIRST:].T, s=18, alpha=0.7, zorder=2, clip_on=False)
    right.semilogy(np.arange(1, len(X) + 1), regret, drawstyle="steps-post", label=name)
left.set(title="The points that were chosen", xlabel="$x_1$", ylabel="$x_2$")
right.set(title="The best value so far, less the minimum", xlabel="evaluations")
right.legend()
figure.savefig("bayesian_optimization.png", dpi=120)
