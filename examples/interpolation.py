"""Interpolate Runge's function with three kernels. A penalty of 0 passes through every point."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)  # Interpolation is ill-conditioned.


def runge(x):
    return 1 / (1 + 25 * x**2)


X, grid = np.linspace(-0.9, 0.9, 9), np.linspace(-0.9, 0.9, 400)
kernels = [jk.polynomial(8), jk.geometric(), jk.gaussian(0.2)]

figure, axes = plt.subplots(1, 3, figsize=(12, 3.5), sharey=True, layout="constrained")
for k, ax in zip(kernels, axes, strict=True):
    model = jk.ridge(k, X, runge(X), penalty=0)
    print(f"{k}: largest error {np.abs(model.predict(grid) - runge(grid)).max():.3f}")
    ax.plot(grid, runge(grid), "k:", label="truth")
    jk.plot.model(model, ax=ax).set_title(str(k))
figure.savefig("interpolation.png", dpi=120)
