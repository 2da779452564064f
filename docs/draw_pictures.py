"""Draw the manual's pictures from its own code, and the gallery's from the examples.

python docs/draw_pictures.py [README.md docs/tutorial.md examples/co2.py ...]
"""

import pathlib
import re
import subprocess
import sys
import tempfile

import matplotlib.pyplot as plt
from PIL import Image

ROOT = pathlib.Path(__file__).resolve().parents[1]
PICTURES = ROOT / "docs" / "pictures"
BLOCK_AND_PICTURE = re.compile(r"^```python\n(.*?)^```\n(?:\n!\[.*?/([\w-]+\.png)\))?", re.M | re.S)


def keep(source, name):
    """Narrow, and in few colours, so that the repository stays small."""
    picture = Image.open(source).convert("RGB")
    picture.thumbnail((800, 800), Image.Resampling.LANCZOS)
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(PICTURES / name, optimize=True)


def draw_page(page):
    """A picture straight after a block of code is the figure that the block drew."""
    plt.rcParams.update({"figure.figsize": (8, 2.6), "figure.constrained_layout.use": True})
    plt.rcParams["legend.fontsize"] = "x-small"
    names = {}
    for code, name in BLOCK_AND_PICTURE.findall(page.read_text("utf-8")):
        exec(code, names)
        if name:
            plt.savefig(PICTURES / name, dpi=100)
            keep(PICTURES / name, name)


def draw_example(script):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, script.resolve()], cwd=folder, check=True)
        for picture in pathlib.Path(folder).glob("*.png"):
            keep(picture, picture.name)


if __name__ == "__main__":
    everything = [
        ROOT / "README.md",
        ROOT / "docs/tutorial.md",
        *sorted(ROOT.glob("examples/*.py")),
    ]
    for path in map(pathlib.Path, sys.argv[1:] or everything):
        (draw_page if path.suffix == ".md" else draw_example)(path)
