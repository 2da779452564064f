"""Files from every format version open, whole, and every built-in class has a place in one."""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re

import equinox as eqx
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._storage import archive
from jaxkern._storage.kinds import KIND_OF, KINDS, Kind
from jaxkern._storage.migrations import MIGRATIONS
from jaxkern._storage.records import Reader
from jaxkern.features._series import Taylor
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._solver import Solver
from tests.storage.specimens import FOLDER, SPECIMENS

FIXTURES = sorted(FOLDER.glob("version*/*.npz"))


def description(path):
    with np.load(path) as members:
        return str(members["description"])


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.end_to_end
def test_fixture_answers_as_it_did_and_survives_another_save(path, tmp_path):
    specimen = SPECIMENS[path.stem]
    thing = jk.load(path, like=specimen.like())
    answers = json.loads((path.parent / "answers.json").read_text("utf-8"))[path.stem]
    for found, expected in zip(specimen.ask(thing), answers, strict=True):
        np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-7, atol=1e-8)

    jk.save(tmp_path / "again", thing)
    again = jk.load(tmp_path / "again", like=thing)
    assert eqx.tree_equal(again, thing)
    if (version := json.loads(description(tmp_path / "again"))["version"]) < 4:
        assert description(tmp_path / "again") == description(path)  # These records are unchanged.
    assert version >= int(path.parent.name.removeprefix("version"))


def test_fixtures_hold_every_specimen_and_every_class():
    assert {path.stem for path in FIXTURES} == SPECIMENS.keys()
    found = set()
    for path in FIXTURES:
        found |= set(re.findall(r'"type": "(.*?)"', description(path)))
    assert KINDS.keys() | MIGRATIONS.keys() <= found


def test_every_class_that_a_result_can_hold_has_a_name():
    never_held = {
        "Anchored",
        "Indicators",
        "TermPosterior",
        "MarkovFamily",
        "SeriesFamily",
        "SmoothFamily",
        "TableFamily",
        "_UnitDiagonal",
        "_Shrunk",
        "UnitExponential",
        "EigenpairMatern",
    }
    bases = jk.Kernel, Solver, Posterior
    bases += (Taylor.__base__,)
    for module in pkgutil.walk_packages(jk.__path__, "jaxkern."):
        for name, cls in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            if issubclass(cls, bases) and not inspect.isabstract(cls) and name not in never_held:
                assert cls in KIND_OF, name


def test_new_field_with_a_default_breaks_no_file(monkeypatch):
    (added,) = dataclasses.fields(dataclasses.make_dataclass("New", [("extra", int, 7)]))
    for version, name in (4, "model-nystrom"), (4, "model-classifier"), (1, "kernel-algebra"):
        saved, arrays = archive.read(FOLDER / f"version{version}" / f"{name}.npz")
        read = lambda: Reader(arrays, [], version).build(saved["content"])  # noqa: B023
        monkeypatch.setitem(type(read()).__dataclass_fields__, "extra", added)
        assert vars(read())["extra"] == 7


def test_field_that_no_record_holds_is_not_lost_silently():
    class Grown(eqx.Module):
        old: float
        new: int = 7

    kind = Kind("grown", Grown, ["old"], 1)
    assert kind.read(old=1.0) == Grown(1.0, 7) and kind.written(Grown(1.0)) == ({"old": 1.0}, 1)
    with pytest.raises(jk.InputError, match="no place for the new of a grown"):
        kind.written(Grown(1.0, 8))
    optional = kind._replace(fields=["old", "new?"])
    assert optional.written(Grown(1.0, 8)) == ({"old": 1.0, "new": 8}, 4)
    assert optional.read(old=1.0, new=8) == Grown(1.0, 8)
