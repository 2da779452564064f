"""Every example runs to its end, prints something, and leaves no empty picture."""

import json
import pathlib
import runpy
import sys

import jax
import pytest

EXAMPLES = pathlib.Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture(autouse=True)
def as_in_a_fresh_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed.lower().split()
    assert all(picture.stat().st_size > 5000 for picture in tmp_path.glob("*.png"))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_notebook(capsys):
    notebook, names = json.loads((EXAMPLES / "tour.ipynb").read_text("utf-8")), {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)
    assert names["model"].coefficients.dtype == "float32" and "x64" in capsys.readouterr().out
    assert names["value"] < 0.06 and names["error"] < 1e-4
