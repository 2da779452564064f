"""Kernel PCA is the Mercer expansion of a centred kernel, under the distribution of the data."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

rng = np.random.default_rng(0)
ring = np.arange(300) % 2
angles, radii = rng.uniform(0, 2 * np.pi, 300), 0.3 + 0.7 * ring + rng.normal(0, 0.05, 300)
X = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])

data = jk.measures.empirical(X)
phi = jk.features.mercer(jk.center(jk.gaussian(0.3), data), data, 2)
scores = np.asarray(jax.vmap(phi)(X))

agreement = np.mean((scores[:, 0] > 0) == ring)
print("Variance along the first two components:", phi.eigenvalues)
print(f"The sign of the first separates {max(agreement, 1 - agreement):.0%} of the two rings.")

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
left.scatter(*X.T, c=ring, s=12, cmap="coolwarm")
left.set(title="Data", xlabel="x[0]", ylabel="x[1]", aspect="equal")
right.scatter(*scores.T, c=ring, s=12, cmap="coolwarm")
right.set(title="Kernel PCA", xlabel="first component", ylabel="second component")
figure.savefig("kernel_pca.png", dpi=120)
