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
    print(f"From {name}: largest error {np.abs(model.predict(grid) - truth(grid)).max():.3f}")
    ax.plot(grid, truth(grid), "k:", label="truth")
    jk.plot.model(model, ax=ax).set_title(name)
axes[0].get_legend().remove()
figure.savefig("gradients.png", dpi=120)
