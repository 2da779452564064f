"""Files from every format version open, whole, and every built-in class has a place in one."""

import importlib
import inspect
import json
import pkgutil
import re

import equinox as eqx
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._storage.kinds import CLASSES, NAMES
from tests.storage.specimens import FOLDER, SPECIMENS

FIXTURES = sorted(FOLDER.glob("version*/*.npz"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_fixture_answers_as_it_did_and_survives_another_save(path, tmp_path):
    specimen = SPECIMENS[path.stem]
    thing = jk.load(path, like=specimen.like())
    answers = json.loads((path.parent / "answers.json").read_text("utf-8"))[path.stem]
    for found, expected in zip(specimen.ask(thing), answers, strict=True):
        np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-7, atol=1e-8)

    jk.save(tmp_path / "again", thing)
    again = jk.load(tmp_path / "again", like=thing)
    assert eqx.tree_equal(again, thing)


def test_fixtures_hold_every_specimen_and_every_class():
    assert {path.stem for path in FIXTURES} == SPECIMENS.keys()
    found = set()
    for path in FIXTURES:
        with np.load(path) as archive:
            found |= set(re.findall(r'"type": "(.*?)"', str(archive["description"])))
    assert CLASSES.keys() <= found


def test_every_class_that_a_result_can_hold_has_a_name():
    never_held = {"Family", "_UnitDiagonal", "_Shrunk", "_UnitExponential", "EigenpairMatern"}
    bases = jk.Kernel, jk.solvers.Cholesky.__mro__[2], CLASSES["solution.centred"].__base__
    bases += (CLASSES["features.taylor"].__base__,)
    for module in pkgutil.walk_packages(jk.__path__, "jaxkern."):
        for name, cls in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            if issubclass(cls, bases) and not inspect.isabstract(cls) and name not in never_held:
                assert cls in NAMES, name
