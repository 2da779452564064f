"""Every example runs to its end, prints no NaN, and draws its picture."""

import json
import pathlib
import re
import runpy
import sys

import jax
import matplotlib.pyplot as plt
import pytest

EXAMPLES = pathlib.Path(__file__).resolve().parents[1] / "examples"
WITHOUT_PICTURE = {"deep_kernel.py", "several_devices.py"}
SLOW = {"cavity.py", "darcy.py", "kovasznay.py"}  # Each compiles a system of equations.


def has_nan(text):
    return bool(re.search(r"\bnan\b", text, re.IGNORECASE))


def figures_with_data():
    return sum(any(ax.has_data() for ax in plt.figure(n).axes) for n in plt.get_fignums())


def test_checks_can_fail():
    assert all(map(has_nan, ["error nan, 2", "[NaN]", "nan%"])) and not has_nan("nanometres")
    ax = plt.subplots()[1]
    assert figures_with_data() == 0
    ax.plot([0, 1])
    assert figures_with_data() == 1


@pytest.fixture(autouse=True)
def as_in_a_fresh_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.name, marks=[pytest.mark.slow] if path.name in SLOW else [])
        for path in sorted(EXAMPLES.glob("*.py"))
    ],
)
def test_example(name, tmp_path, monkeypatch, capsys):
    if "from numpyro" in (EXAMPLES / name).read_text("utf-8"):
        pytest.importorskip("numpyro")
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and not has_nan(printed)
    if name not in WITHOUT_PICTURE:
        assert figures_with_data() == 1
        assert (tmp_path / name).with_suffix(".png").stat().st_size > 5000


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_notebook(capsys):
    notebook, names = json.loads((EXAMPLES / "tour.ipynb").read_text("utf-8")), {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)
    printed = capsys.readouterr().out
    assert names["model"].coefficients.dtype == "float32"
    assert not has_nan(printed) and figures_with_data() == 4
    assert names["value"] < 0.06
    assert names["low"] < 400 < names["high"] and names["series_error"] < 0.1
    assert type(names["series"].solver).__name__ == "StateSpace"


def test_the_gpu_benchmark_at_toy_sizes():
    notebook, names = json.loads((EXAMPLES / "gpu_benchmark.ipynb").read_text("utf-8")), {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)
        if cell["id"] == "sizes":
            names.update(STEP_ROWS=[60], PRODUCT_ROWS=[100], PEER_BLOCK=25)
    results = names["results"]
    assert sum(name == "tinygp" for _, _, name in results) == 2
    assert all(result["difference"] < 1e-3 for result in results.values())
