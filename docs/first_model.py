"""Draw the picture in the README from the README's own code."""

import pathlib

import matplotlib.pyplot as plt

DOCS = pathlib.Path(__file__).parent

plt.rcParams["figure.figsize"] = (7, 2.6)
exec((DOCS.parent / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0], {})
plt.savefig(DOCS / "first-model.png", dpi=110)
