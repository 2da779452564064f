"""Every example runs to its end, prints something, and leaves no empty picture."""

import pathlib
import runpy
import sys

import jax
import pytest

EXAMPLES = pathlib.Path(__file__).resolve().parents[1] / "examples"


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    jax.config.update("jax_enable_x64", False)  # As in a fresh process.
    try:
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    finally:
        jax.config.update("jax_enable_x64", True)
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed.lower().split()
    assert all(picture.stat().st_size > 5000 for picture in tmp_path.glob("*.png"))
