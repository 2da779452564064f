"""Every example runs to its end, prints no NaN, and draws its picture."""

import json
import pathlib
import re
import runpy
import sys

import jax
import matplotlib.pyplot as plt
import pytest

from bench import gpu_check
from bench.gpu_jobs import JOBS, Scale

pytestmark = pytest.mark.end_to_end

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


@pytest.mark.halved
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


@pytest.mark.parametrize("jobs", [["step", "matvec"], pytest.param([], marks=pytest.mark.slow)])
def test_the_gpu_notebook_runs_the_check(jobs, tmp_path, capsys):
    (tmp_path / "jaxkern-clone").symlink_to(EXAMPLES.parent)
    notebook, names = json.loads((EXAMPLES / "gpu_benchmark.ipynb").read_text("utf-8")), {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)
            names["JOBS"], expected = jobs, jobs or list(JOBS)
    rows = list(map(json.loads, (tmp_path / "gpu_check.jsonl").read_text("utf-8").splitlines()))
    assert [row["job"] for row in rows if row["ok"] and "note" not in row] == expected
    assert max(row.get("by_hand error", 0) for row in rows) < 1e-3
    assert capsys.readouterr().out.count("  ok  ") == len(expected)


@pytest.mark.parametrize("name", ["tour.ipynb", "gpu_benchmark.ipynb"])
def test_a_notebook_stops_before_pip_upgrades_an_old_jax(name, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.7.2")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "jax" or None)
    cells = json.loads((EXAMPLES / name).read_text("utf-8"))["cells"]
    with pytest.raises(RuntimeError, match=r"needs JAX 0\.10"):
        exec("".join(cells[1]["source"]), {})


def test_the_gpu_check_goes_on_past_a_failure():
    worker = gpu_check.Worker()
    assert "stopped after" in worker.ask(("matvec", 1e-7), 0.01)["note"]
    assert "KeyError" in worker.ask(("no such job", 1e-7), 60)["note"]
    assert worker.ask(("matvec", 1e-7), 60)["ok"]
    worker.finish()


def test_the_gpu_check_notices_a_wrong_value(monkeypatch):
    job, found = JOBS["matvec"](Scale(1e-7)), {}
    wrong = job._replace(jaxkern=lambda *data: 1.01 * job.jaxkern(*data), gpytorch=None)
    monkeypatch.setitem(JOBS, "matvec", lambda _: wrong)
    gpu_check.run_job("matvec", 1e-7, found.update)
    assert not found["ok"] and found["jaxkern error"] == pytest.approx(0.01, 0.01)
