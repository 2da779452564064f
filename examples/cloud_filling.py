"""Fill the clouds in a satellite's image of the ground's temperature, and map the error.

    python examples/cloud_filling.py [image.csv]

The file has a header and the columns lon, lat, temperature, test; test is 1 under a cloud. Without
one, a small image is made up. On the 148,309 cells of Heaton et al. (2019) it takes some minutes.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

if len(sys.argv) > 1:
    lon, lat, celsius, test = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
    is_cloud, solver, steps = test > 0, jk.solvers.Vecchia(30), None
else:
    rng = np.random.default_rng(0)
    blobs = lambda width: width * gaussian_filter(rng.normal(size=(30, 50)), width).ravel()
    lat, lon = np.mgrid[34:37:30j, -96:-91:50j].reshape(2, -1)
    celsius = 45 - 2 * (lat - 35) + 8 * blobs(5) + 3 * blobs(1) + 0.1 * rng.normal(size=lat.size)
    clouds = blobs(3)
    is_cloud, solver, steps = clouds > np.quantile(clouds, 0.75), jk.solvers.Vecchia(10), 15

X = np.column_stack([lon, lat])
k = 1.0 * jk.matern(0.5, [1.0, 1.0]) + 1.0 * jk.matern(1.5, [0.1, 0.1])  # Regions, and fields.
model = jk.learn(k, X[~is_cloud], celsius[~is_cloud], trend=1, solver=solver, steps=steps)

hidden = model.predictive(X[is_cloud])
error, deviation = hidden.mean - celsius[is_cloud], hidden.variance**0.5
print(model.kernel)
print(f"RMSE under the clouds: {np.sqrt(np.mean(error**2)):.2f} °C")
print(f"Within the 95% interval: {np.mean(np.abs(error) < 1.96 * deviation):.1%}")


def image(clear, clouded):
    (rows, row), (columns, column) = (np.unique(a, return_inverse=True) for a in (lat, lon))
    pixels = np.full((len(rows), len(columns)), np.nan)
    pixels[row[~is_cloud], column[~is_cloud]] = clear
    pixels[row[is_cloud], column[is_cloud]] = clouded
    return columns, rows, pixels


low, high = np.quantile(celsius, [0.01, 0.99])
warmth, widest = {"cmap": "inferno", "vmin": low, "vmax": high}, 2.5 * np.std(error)
panels = {
    "seen, °C": (celsius[~is_cloud], np.nan, warmth),
    "filled, °C": (celsius[~is_cloud], hidden.mean, warmth),
    "expected error, °C": (np.nan, deviation, {"cmap": "Purples", "vmin": 0}),
    "filled less true, °C": (np.nan, error, {"cmap": "RdBu_r", "vmin": -widest, "vmax": widest}),
}
figure, axes = plt.subplots(2, 2, figsize=(10, 6), layout="constrained", sharex=True, sharey=True)
for ax, (title, (clear, clouded, colours)) in zip(axes.flat, panels.items(), strict=True):
    figure.colorbar(ax.pcolormesh(*image(clear, clouded), **colours))
    ax.set(title=title, facecolor="0.85")
figure.supxlabel("longitude")
figure.supylabel("latitude")
figure.savefig("cloud_filling.png", dpi=120)
