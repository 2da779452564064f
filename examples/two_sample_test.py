"""Test whether two samples share a distribution, with a kernel learned to tell them apart.

They differ in the shape of one column out of six, but in no mean or variance. The kernel is learned
on one half of the data and tested on the other, which keeps the permutation test valid.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxkern as jk

rng = np.random.default_rng(0)
n = 150
X, Z = rng.normal(size=(2, 2 * n, 6)).astype(np.float32)
Z[:, 0] = 0.95 * np.sign(Z[:, 0]) + rng.normal(0, 0.31, 2 * n)

start = jk.gaussian(np.full(6, 2.0))
optimizer = optax.adam(0.1)


@jax.jit
def step(k, state):
    gradient = jax.grad(lambda k: -jk.rkhs.squared_mmd(k, X[:n], Z[:n], unbiased=True))(k)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(k, updates), state


learned, state = start, optimizer.init(start)
for _ in range(100):
    learned, state = step(learned, state)
print("Learned lengthscales:", np.round(np.asarray(learned.lengthscale), 2))

pooled = np.vstack([X[n:], Z[n:]])
shuffles = [pooled, *(rng.permutation(pooled) for _ in range(199))]

figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
for ax, (name, k) in zip(axes, {"Starting": start, "Learned": learned}.items(), strict=True):
    values = np.array([jk.rkhs.squared_mmd(k, S[:n], S[n:], unbiased=True) for S in shuffles])
    result = f"{name} kernel: p = {np.mean(values >= values[0]):.3f}"
    print(f"{result}, {values[0] / values[1:].std():.0f} standard deviations above the shuffles")
    ax.hist(values[1:], bins=25, color="0.7", label="shuffled")
    ax.axvline(values[0], color="C3", label="observed")
    ax.set(title=result, xlabel="squared MMD")
    ax.locator_params(axis="x", nbins=5)
axes[0].set_ylabel("shuffles")
axes[1].legend()
figure.savefig("two_sample_test.png", dpi=120)
