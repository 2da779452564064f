"""A thin-plate spline through scattered heights: no lengthscale, and a linear trend."""

import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

rng = np.random.default_rng(0)
X, new = rng.uniform(0, 10, (60, 2)), rng.uniform(1, 9, (500, 2))
height = lambda X: 0.3 * X[:, 0] + 3 * np.exp(-np.sum((X - [4, 6]) ** 2, axis=1) / 6)

model = jk.ridge(jk.polyharmonic(2), X, height(X), penalty=0.0, trend=1)
print(f"RMS error: {np.sqrt(np.mean((model.predict(new) - height(new)) ** 2)):.3f}")
print("weights of 1, x and y:", model.trend_weights)

figure, ax = plt.subplots(figsize=(5, 4), layout="constrained")
jk.plot.field(model, ax=ax)
figure.savefig("thin_plate.png", dpi=120)
