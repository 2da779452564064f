"""Map the temperature of the world from weather stations, with a Matérn kernel on the sphere.

    python examples/world_temperatures.py [stations.csv]

The file has a header and the columns lat, lon, temperature. Without one, the climate is made up.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk
from jaxkern.manifolds import from_degrees, sphere

rng = np.random.default_rng(0)
if len(sys.argv) > 1:
    lat, lon, celsius = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
    terms = None
else:
    lat, lon = np.degrees(np.arcsin(rng.uniform(-0.8, 1, 200))), rng.uniform(-180, 180, 200)
    x, y, z = np.asarray(from_degrees(lat, lon)).T
    celsius = 27 - 42 * z**2 + 6 * np.sin(4 * x + 2 * z) * y + rng.normal(size=200)
    terms = 32  # Stations this far apart cannot show finer detail.

X, order = from_degrees(lat, lon), rng.permutation(len(lat))
test, train = order[: len(order) // 5], order[len(order) // 5 :][:2500]
k = celsius[train].var() * sphere(1.5, 0.5, terms=terms)
model = jk.learn(k, X[train], celsius[train], mean=celsius[train].mean())
print(model.kernel)
print(f"test RMSE: {np.sqrt(np.mean((model.predict(X[test]) - celsius[test]) ** 2)):.2f} °C")

east, north = np.meshgrid(np.linspace(-180, 180, 121), np.linspace(-90, 90, 61))
grid = from_degrees(north.ravel(), east.ravel())
maps = {
    "temperature, °C": model.predict(grid),
    "standard deviation, °C": model.variance(grid) ** 0.5,
}
figure, axes = plt.subplots(
    1, 2, figsize=(10, 3.4), layout="constrained", subplot_kw={"projection": "mollweide"}
)
for ax, (name, values), colours in zip(axes, maps.items(), ["RdYlBu_r", "Purples"], strict=True):
    field = np.reshape(values, east.shape)
    image = ax.pcolormesh(
        np.radians(east), np.radians(north), field, cmap=colours, shading="gouraud"
    )
    ax.scatter(np.radians(lon[train]), np.radians(lat[train]), s=1, color="black")
    ax.set(xticks=[], yticks=[])
    figure.colorbar(image, location="bottom", shrink=0.7, label=name)
figure.savefig("world_temperatures.png", dpi=120)
