"""Recover a signal from 40 noisy readings, each an integral of it under a Gaussian blur."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

centres, grid = np.linspace(0, 1, 40), np.linspace(0, 1, 200)
rule = jk.measures.lebesgue(0.0, 1.0, 64)


def signal(x):
    return jnp.sin(2 * jnp.pi * x) + jnp.exp(-((x - 0.6) ** 2) / 0.0128)


def blur(u, x):
    return norm.pdf(x, centres, 0.05) * u(x)  # Forty numbers, which become forty rows.


readings = rule.weights @ jax.vmap(lambda x: blur(signal, x))(rule.nodes)
readings += 0.01 * np.random.default_rng(0).normal(size=len(centres))
model = jk.learn(1.0 * jk.gaussian(0.1), jk.integral(rule, blur), readings)

error = np.linalg.norm(model.predict(grid) - signal(grid)) / np.linalg.norm(signal(grid))
print(f"Relative error {error:.3f}, with a learned noise of {np.sqrt(model.penalty):.4f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
left.plot(grid, signal(grid), "k:", label="signal")
left.plot(centres, readings, "o", color="C1", markersize=3, label="blurred readings")
jk.plot.model(model, ax=left)
jk.plot.history(model, ax=right)
figure.savefig("deblurring.png", dpi=120)
