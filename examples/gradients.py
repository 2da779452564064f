"""Regression on values and slopes: five points say much more when their slopes are known."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk


def truth(x):
    return jnp.sin(3 * x) + x / 2


def slope(u, x):
    return jax.grad(u)(x)


X, grid = np.linspace(-2, 2, 5), np.linspace(-2, 2, 200)
y, dy = truth(X), jax.vmap(jax.grad(truth))(X)
k = 2.0 * jk.gaussian(0.7)
models = {
    "values": jk.ridge(k, X, y, 1e-4),
    "values and slopes": jk.ridge(k, jk.stack(X, jk.at(X, slope)), jnp.concatenate([y, dy]), 1e-4),
}

figure, axes = plt.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
for (name, model), ax in zip(models.items(), axes, strict=True):
    curve, band = model.predict(grid), 2 * np.sqrt(model.variance(grid))
    print(f"From {name}: largest error {np.abs(curve - truth(grid)).max():.3f}")
    ax.fill_between(grid, curve - band, curve + band, alpha=0.25, label="two deviations")
    ax.plot(grid, curve, label="model")
    ax.plot(grid, truth(grid), "k:", label="truth")
    ax.plot(X, y, "ko")
    ax.set(title=name, xlabel="x")
axes[0].set_ylabel("y")
axes[1].legend()
figure.savefig("gradients.png", dpi=120)
