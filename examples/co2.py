"""Learn a composite kernel on the Mauna Loa CO2 record, and forecast its last ten years.

The data are Keeling and Whorf's (Scripps Institution of Oceanography), as shipped in statsmodels.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

import jaxkern as jk

jax.config.update("jax_enable_x64", True)  # The trend is 100,000 times the noise in variance.

ppm = co2.load().data["co2"].resample("MS").mean().dropna()
years = np.asarray(ppm.index.year + ppm.index.month / 12)
past = years <= years[-1] - 10

trend = 50**2 * jk.gaussian(50)
season = 2**2 * jk.gaussian(100) * jk.periodic(period=jk.fixed(1), lengthscale=1)
swings = 0.5**2 * jk.rational_quadratic(1, 1)
weather = 0.1**2 * jk.gaussian(0.1)

k = trend + season + swings + weather
model = jk.learn(k, years[past], ppm[past], penalty=0.01, mean=ppm[past].mean())

error = model.predict(years[~past]) - ppm[~past].to_numpy()
print("Learned kernel:", *model.kernel.terms, sep="\n  ")
print(f"Noise variance: {model.penalty:.3f}")
print(f"Negative log likelihood: {model.history[0]:.1f} -> {model.history.min():.1f}")
print(f"Ten-year forecast error (RMSE): {np.sqrt(np.mean(error**2)):.2f} ppm")

figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
jk.plot.model(model, years, ax=ax)
ax.plot(years[~past], ppm[~past], ".", color="C3", markersize=2, label="held out")
ax.set(xlabel="year", ylabel="CO₂ (ppm)", xlim=(1975, years[-1]), ylim=(325, None))
ax.legend(loc="upper left")
figure.savefig("co2.png", dpi=120)
print("Saved co2.png")
