"""Split the Mauna Loa CO2 record into a trend, a season and the rest.

A function of a sum of kernels has one split of least norm, with a part for each term.
The data are Keeling and Whorf's (Scripps Institution of Oceanography), as shipped in statsmodels.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

ppm = co2.load().data["co2"].resample("MS").mean().dropna()
years = np.asarray(ppm.index.year + ppm.index.month / 12)

terms = {
    "trend": 50**2 * jk.gaussian(40),
    "season": 3**2 * jk.center(jk.periodic(1), jk.measures.uniform(0, 1, 24)) * jk.gaussian(100),
    "rest": 0.6**2 * jk.matern(1.5, 1),
}
model = jk.ridge(sum(terms.values()), years, ppm, penalty=0.05, mean=ppm.mean())

parts = jk.rkhs.components(model.function)
for name, part in zip(terms, parts, strict=True):
    spread = np.ptp(jax.vmap(part)(years))
    print(f"{name:>6}: range {spread:5.1f} ppm, squared norm {part.norm() ** 2:6.1f}")
print(f"The squared norms add up to that of the whole, {model.function.norm() ** 2:.1f}.")

figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
jk.plot.components(model, ax=ax)
ax.set(xlabel="year", ylabel=f"CO₂ less its mean of {ppm.mean():.0f} ppm")
ax.legend(terms)
figure.savefig("co2_components.png", dpi=120)
