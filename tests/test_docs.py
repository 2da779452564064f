"""The code in the docstrings, the README and the manual runs."""

import doctest
import importlib
import pathlib
import pkgutil
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk

pytestmark = pytest.mark.end_to_end

ROOT = pathlib.Path(__file__).resolve().parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MODULES = [
    module.name
    for module in pkgutil.walk_packages(jk.__path__, "jaxkern.")
    if ">>>" in pathlib.Path(importlib.util.find_spec(module.name).origin).read_text("utf-8")
]
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if PYTHON_BLOCK.search(page.read_text("utf-8"))
]
NNX = "from flax import nnx"


def nnx_imports():
    """NNX uses private parts of JAX, so it breaks for a while after some of JAX's releases."""
    try:
        importlib.import_module("flax.nnx")
    except ImportError as error:
        if error.name.startswith("jax."):
            return False
        raise
    return True


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jk": jk, "jax": jax, "jnp": jnp, "np": np, "eqx": eqx}
    results = doctest.testmod(importlib.import_module(name), extraglobs=names)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch):
    """The blocks of a page run in order, as one script."""
    monkeypatch.chdir(tmp_path)
    blocks = PYTHON_BLOCK.findall((ROOT / page).read_text("utf-8"))
    runnable = [block for block in blocks if NNX not in block or nnx_imports()]
    exec(compile("\n".join(runnable), page, "exec"), {"__name__": "__main__"})
    if runnable != blocks:
        pytest.skip("this Flax cannot import NNX under this JAX; the page's other blocks ran")
