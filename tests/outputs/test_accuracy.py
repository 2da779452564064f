"""The full-size examples reach their published figures."""

import pathlib
import runpy
import sys

import pytest

EXAMPLES = pathlib.Path(__file__).resolve().parents[2] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    def variables(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return variables


def test_jura(run, data):
    alone, together = run("cokriging.py", data / "spatial/jura.csv")["errors"]
    assert together < 0.42 < alone


def test_ethanol(run, data):
    tables = (data / f"molecules/ethanol_{part}.csv.gz" for part in ("train", "test"))
    assert run("force_field.py", *tables)["error"] < 38


def test_kovasznay(run):
    found = run("kovasznay.py")
    assert found["velocity_error"] < 1e-6 and found["pressure_error"] < 1e-4


def test_kovasznay_with_learned_lengthscales(run):
    assert run("kovasznay.py", "learn")["velocity_error"] < 1e-4


def test_cavity(run):
    assert run("cavity.py")["error"] < 0.01


def test_darcy(run):
    found = run("darcy.py")
    assert found["errors"][1] < 0.2 and found["covered"][1] > 0.9
