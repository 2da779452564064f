"""Draw the picture in the README from the README's own code."""

import pathlib

import matplotlib.pyplot as plt

DOCS = pathlib.Path(__file__).parent

code = (DOCS.parent / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
exec(code, found := {})
grid, mean, band = found["grid"], found["mean"], 2 * found["deviation"]

figure, ax = plt.subplots(figsize=(7, 2.6), layout="constrained")
ax.fill_between(grid, mean - band, mean + band, alpha=0.25, label="two deviations")
ax.plot(grid, mean, label="model")
ax.plot(found["x"], found["y"], "k.", label="data")
ax.set(xlabel="x", ylabel="y")
ax.legend()
figure.savefig(DOCS / "first-model.png", dpi=110)
