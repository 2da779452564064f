"""How many features a Gaussian kernel needs: random Fourier against Nyström and Mercer.

Fourier features know only the kernel, Nyström's know a sample, and Mercer's the distribution.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

X, centers = np.random.default_rng(0).normal(size=(2, 256, 2))
k, counts = jk.gaussian(), [4, 16, 64, 256]
K = np.asarray(jk.gram(k, X))


def features(phi):
    return np.asarray(jax.vmap(phi)(X))


# Mercer's features come in order of importance, so the first few are the best few.
leading = features(jk.features.mercer(k, jk.measures.normal([0, 0], 1, 24), max(counts)))
methods = {
    "Fourier": lambda count: features(jk.features.fourier(k, count, 2)),
    "Nyström": lambda count: features(jk.features.nystrom(k, centers[:count])),
    "Mercer": lambda count: leading[:, :count],
}

figure, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
print("features", *(f"{count:8}" for count in counts))
for name, method in methods.items():
    errors = [np.sqrt(np.mean((Phi @ Phi.T - K) ** 2)) for Phi in map(method, counts)]
    print(f"{name:8}", *(f"{error:8.1e}" for error in errors))
    ax.loglog(counts, errors, "o-", label=name)
ax.loglog(counts, np.power(counts, -0.5), "k:", label="1/√count")
ax.set(xlabel="features", ylabel="RMS error of the Gram matrix")
ax.legend()
figure.savefig("feature_maps.png", dpi=120)
