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
from jaxkern._storage import archive, migrations
from jaxkern._storage.encoders import ENCODERS
from jaxkern._storage.fields import Record, assemble, decoder, encoder
from jaxkern._storage.records import Reader
from jaxkern.features._series import Taylor
from jaxkern.solvers._protocol import Solver
from tests.storage.specimens import FOLDER, SPECIMENS

FIXTURES = sorted(FOLDER.glob("version*/*.npz"))


def description(path):
    with np.load(path) as members:
        return str(members["description"])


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
    assert description(tmp_path / "again") == description(path)  # No record has changed so far.


def test_fixtures_hold_every_specimen_and_every_class():
    assert {path.stem for path in FIXTURES} == SPECIMENS.keys()
    found = set()
    for path in FIXTURES:
        found |= set(re.findall(r'"type": "(.*?)"', description(path)))
    assert migrations.DECODERS[migrations.current_version()].keys() <= found


def test_every_class_that_a_result_can_hold_has_a_name():
    never_held = {
        "Anchored",
        "MarkovFamily",
        "SeriesFamily",
        "SmoothFamily",
        "TableFamily",
        "_UnitDiagonal",
        "_Shrunk",
        "_UnitExponential",
        "EigenpairMatern",
    }
    bases = jk.Kernel, Solver
    bases += (Taylor.__base__,)
    for module in pkgutil.walk_packages(jk.__path__, "jaxkern."):
        for name, cls in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            if issubclass(cls, bases) and not inspect.isabstract(cls) and name not in never_held:
                assert cls in ENCODERS, name


def test_new_field_with_a_default_breaks_no_file(monkeypatch):
    (added,) = dataclasses.fields(dataclasses.make_dataclass("New", [("extra", int, 7)]))
    for cls in ENCODERS:
        monkeypatch.setitem(cls.__dataclass_fields__, "extra", added)
    for name in "model-cholesky", "model-nystrom", "model-classifier", "kernel-algebra":
        saved, arrays = archive.read(FOLDER / "version1" / f"{name}.npz")
        thing = Reader(arrays, [], migrations.DECODERS[1]).build(saved["content"])
        assert vars(thing)["extra"] == 7


def test_field_that_no_record_holds_is_not_lost_silently():
    class Grown(eqx.Module):
        old: float
        new: int = 7

    assert assemble(Grown, old=1.0) == decoder(Grown, "old")(old=1.0) == Grown(1.0, 7)
    assert encoder("grown", "old")(Grown(1.0)).fields == {"old": 1.0}
    with pytest.raises(jk.InputError, match="no place for the new of a grown"):
        encoder("grown", "old")(Grown(1.0, 8))


def test_each_version_is_read_by_its_own_decoders(monkeypatch, tmp_path):
    """A version 4 whose Gaussian kernel records a frequency, one over the lengthscale."""
    jk.save(tmp_path / "old", k := 3.0 * jk.gaussian(4.0))
    changed = {"gaussian": lambda *, frequency: jk.gaussian(1 / frequency)}
    monkeypatch.setitem(migrations.DECODERS, 4, migrations.DECODERS[3] | changed)
    encode = lambda k: Record("gaussian", frequency=1 / k.lengthscale)
    monkeypatch.setitem(ENCODERS, type(k.kernel), encode)
    jk.save(tmp_path / "new", k)

    assert '"version": 4' in description(tmp_path / "new")
    assert "frequency" in description(tmp_path / "new")
    assert repr(jk.load(tmp_path / "old")) == repr(jk.load(tmp_path / "new")) == repr(k)
