"""The public names are permanent. `interface.txt` pins them, and may only grow."""

import dataclasses
import inspect
import pathlib
import re
import types

import pytest

import jaxkern as jk
from jaxkern._learning.summary import Summary
from jaxkern._model.model import Component
from jaxkern._model.penalty_path import PenaltyPath
from jaxkern.control._controller import Controller, Path
from jaxkern.features._projections import Mercer
from jaxkern.losses._ordinal import Levels
from jaxkern.losses._predictive import Predictive
from jaxkern.rkhs._check import Check
from jaxkern.solvers._report import Report
from tests.contract import CASES

ROOT = pathlib.Path(__file__).resolve().parents[1]
# Their members are public too.
RESULTS = Check, Component, Controller, Mercer, Path, PenaltyPath, Predictive, Report, Summary
RESULTS += (Levels,)  # The predictive distribution under `ordinal`.
NOT_CONSTRUCTED = jk.Model, jk.Classifier, jk.Kernel, jk.solvers.Solver, *RESULTS
# The reference leaves these members out, so they are private.
SHARED = "|".join(re.findall(r'- "!(\^\(.*)"', (ROOT / "mkdocs.yml").read_text("utf-8")))
OPERATORS = "add call bool mul neg pow radd rmul sub truediv"


def public(module=jk):
    for name in [*module.__all__, *["sklearn"] * (module is jk)]:
        if isinstance(found := getattr(module, name), types.ModuleType):
            yield from public(found)
        else:
            yield f"{module.__name__}.{name}", found


def signature(fn):
    found = inspect.signature(fn).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in found if p.name != "self"]
    return str(inspect.Signature(bare))


def members(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("jaxkern")]
    names = {member for base in own for member in vars(base) if not member.startswith("_")}
    names |= {f"__{op}__" for op in OPERATORS.split() if any(f"__{op}__" in vars(b) for b in own)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")}
    for member in sorted(names):
        if not re.fullmatch(rf"set_\w+_request|{SHARED}", member):  # scikit-learn adds the first.
            value = getattr(cls, member, None)
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def interface():
    for name, found in [*public(), *((f"<{cls.__name__}>", cls) for cls in RESULTS)]:
        if not inspect.isclass(found):
            yield name + signature(found)
        elif issubclass(found, Exception):
            yield f"{name} < {found.__base__.__name__}"
        else:
            has_init = found not in NOT_CONSTRUCTED
            yield name + (signature(found.__init__) if has_init else "")
            yield from members(name, found)
    for name, case in sorted(CASES.items()):
        if paths := list(jk.parameters(case()[0])):
            yield f"parameters of {name}: {' '.join(paths)}"


def test_interface_is_as_pinned():
    assert list(interface()) == (ROOT / "tests/interface.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", [n for n in jk.__all__ if inspect.ismodule(getattr(jk, n))])
def test_nothing_leaks(name):
    for module in jk, getattr(jk, name):
        assert {n for n in vars(module) if n[0] != "_"} - {"sklearn"} == set(module.__all__)


def test_every_name_has_an_example_and_is_in_the_reference():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    assert sorted(re.findall(r"^::: (.*)", pages, re.MULTILINE)) == sorted(dict(public()))
    assert [name for name, found in public() if ">>>" not in found.__doc__] == []
