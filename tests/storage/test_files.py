"""`save` and `load` as people use and misuse them."""

import collections
import datetime
import enum
import io
import json
import pickle
import subprocess
import sys
import zipfile
from functools import partial

import equinox as eqx
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxkern as jk
from jaxkern._model.history import History
from jaxkern._parameters.stored import replace
from tests.contract import CASES
from tests.contract.vectors import Cauchy, network, vectors
from tests.storage.specimens import MODELS, NEW, X, Y, posterior


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


@pytest.fixture(scope="module")
def model():
    return MODELS["cholesky"].make()


def refusal(path, **options):
    with pytest.raises(jk.InputError) as caught:
        jk.load(path, **options)
    assert str(path) in str(caught.value)
    return str(caught.value)


def rewrite(path, change):
    with np.load(path) as archive:
        members = dict(archive)
    description = json.loads(str(members["description"]))
    change(description, members)
    np.savez(path, **members | {"description": json.dumps(description)})


@pytest.mark.parametrize("name", CASES)
def test_kernel_comes_back_bit_for_bit(name, path):
    k = CASES[name]()[0]
    jk.save(path, k)
    loaded = jk.load(path, like=jax.tree.map(np.zeros_like, k))
    assert jax.tree.structure(loaded) == jax.tree.structure(k)
    for found, expected in zip(jax.tree.leaves(loaded), jax.tree.leaves(k), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.slow
def test_new_process_with_x64_off(tmp_path, x64_off):
    names = "cholesky", "nystrom"
    k = 2.0 * jk.matern(1.5)
    solvers = jk.solvers.Cholesky(), jk.solvers.Nystrom(X[::2])
    models = [jk.ridge(k, X, Y, 0.1, solver=solver) for solver in solvers]
    for name, model in zip(names, models, strict=True):
        jk.save(tmp_path / name, model)
    script = f"""
import io
import json, sys, jaxkern as jk
models = [jk.load(path) for path in sys.argv[1:]]
print(json.dumps([[f({NEW.tolist()}).tolist() for f in (m.predict, m.variance)] for m in models]))
assert not {{"sklearn", "matplotlib"}} & sys.modules.keys()
"""
    command = [sys.executable, "-c", script, *(tmp_path / name for name in names)]
    found = json.loads(subprocess.check_output(command))
    np.testing.assert_allclose(found, list(map(posterior, models)), atol=1e-5)


def test_solvers_come_back_without_their_mesh(path):
    mesh = jax.make_mesh((1,), ("rows",))
    jk.save(path, jk.solvers.ConjugateGradient(tolerance=0.01, mesh=mesh))
    assert repr(jk.load(path)) == "ConjugateGradient(tolerance=0.01)"
    solver = jk.solvers.Nystrom(4, key=jax.random.key(7))
    jk.save(path, solver)
    centres = [jk.ridge(jk.gaussian(), X, Y, 0.1, solver=s).points for s in (jk.load(path), solver)]
    np.testing.assert_array_equal(*centres)


def test_size_grows_as_the_rows(path, rng):
    rows = rng.normal(size=(400, 2))
    jk.save(path, jk.ridge(jk.gaussian(), rows, rows[:, 0], 0.1))
    assert path.stat().st_size < 400 * 8 * 4 + 20_000


def test_model_too_large_to_factorise_at_once(model, path, monkeypatch):
    jk.save(path, model)
    monkeypatch.setattr("jaxkern._runtime.device._CPU_BUDGET", 0)
    loaded = jk.load(path)
    assert max(leaf.size for leaf in jax.tree.leaves(loaded)) == 64  # Its padded rows.
    np.testing.assert_allclose(posterior(loaded), posterior(model), atol=1e-12)


def test_batch_of_models(path):
    models = jax.vmap(lambda penalty: jk.ridge(jk.gaussian(), X, Y, penalty))(jnp.array([0.1, 1]))
    jk.save(path, models)
    np.testing.assert_allclose(*map(jax.vmap(posterior), (jk.load(path), models)), atol=1e-12)


Side = enum.Enum("Side", "left right")
DAY = datetime.datetime(2020, 1, 1)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([b"a", b"b"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array([DAY, DAY + datetime.timedelta(0.5)], object),
        np.fromiter([(1, "a"), (2, "b")], object),
        np.array([2**40, 2**62]),
        np.array(list(Side), object),
    ],
)
def test_labels_of_any_type(labels, model, path):
    jk.save(path, jk.Classifier(model, jnp.zeros(2), tuple(labels.tolist()), labels.dtype.str))
    np.testing.assert_array_equal(jk.load(path, like=list(Side)).classes, labels, strict=True)


def test_like_gives_code_and_the_file_numbers(path):
    trained = jax.tree.map(lambda a: a + 0.1, k := jk.warp(Cauchy(jk.positive(2.0)), network()))
    model = jk.ridge(trained, vectors(), np.arange(6.0), 0.1, mean=jnp.sum)
    jk.save(path, model)
    for like in model, (k, jnp.sum), (jnp.sum, network(), Cauchy(1.0)), (k, lambda x: x.sum()):
        np.testing.assert_allclose(jk.load(path, like=like)(np.ones(3)), model(np.ones(3)))

    assert "Cauchy" in refusal(path) and "like=" in refusal(path, like=k)
    assert "other values" in refusal(path, like=(k, jnp.max))
    wider = eqx.nn.MLP(3, 2, 5, 1, activation=jnp.tanh, key=jax.random.key(0))
    assert "shape (5, 3)" in refusal(path, like=(Cauchy(1.0), wider, jnp.sum))


def test_swapped_lambdas_are_noticed(path):
    first, second = (lambda x: x), (lambda x: x**2)
    k = jk.warp(jk.gaussian(), first) + 2.0 * jk.warp(jk.gaussian(), second)
    jk.save(path, jk.Function(k, X, Y))
    assert jk.load(path, like=(first, second))(1.0) == jk.Function(k, X, Y)(1.0)
    assert "in that order" in refusal(path, like=(second, first))


def powers(x):
    return jnp.stack([x, x**2])


@pytest.mark.parametrize(
    ("build", "right", "wrong"),
    [
        (lambda f: {"k": jk.from_features(f)}, powers, lambda x: powers(x)[::-1]),
        (lambda f: {"k": jk.warp(jk.gaussian(0.1), f)}, jnp.positive, lambda x: 2 * x),
        (lambda f: {"k": jk.warp(jk.gaussian(), f) + 1e3}, jnp.sin, jnp.cos),
        (lambda f: {"k": jk.gaussian(), "mean": lambda x: 1e4 + f(x / 9)}, jnp.sin, jnp.cos),
    ],
    ids=["order of features", "short lengthscale", "large constant", "large mean"],
)
def test_code_that_differs_subtly_is_refused(build, right, wrong, path, x64_off):
    x = np.linspace(0, 20, 100)
    jk.save(path, jk.ridge(X=x, y=np.sin(x), penalty=1.0, **build(right)))
    assert jk.load(path, like=build(right)).report.ok
    assert "other values" in refusal(path, like=build(wrong))


def test_like_that_cannot_serve(path):
    jk.save(path, jk.Function(jk.warp(Cauchy(1.0), jnp.sin), X, Y))
    assert "fails at the saved points" in refusal(path, like=(Cauchy(1.0), lambda: 0))
    assert "instance" in refusal(path, like=(Cauchy, jnp.sin))
    assert "your own code" in refusal(path, like=(Cauchy(1.0), Side.left))


def test_bare_kernel_warns_of_another_name(path):
    pairs = [(jnp.sin, jnp.cos), (partial(jnp.clip, max=2), partial(jnp.clip, max=5))]
    pairs += [[eqx.nn.Sequential([eqx.nn.Lambda(f)]) for f in pairs[0]]]
    for saved, other in pairs:
        jk.save(path, jk.warp(jk.gaussian(), saved))
        with pytest.warns(UserWarning, match="was saved with .*, but like supplies"):
            jk.load(path, like=other)


def test_own_class_of_points_and_bfloat16(path):
    Site = collections.namedtuple("Site", "x t")
    half = jax.tree.map(lambda a: a.astype(jnp.bfloat16), jk.gaussian(0.7))
    f = jk.Function(half, Site(X, Y), Y)
    jk.save(path, f)
    assert eqx.tree_equal(jk.load(path, like=Site(0.0, 0.0)), f)


def test_float64_needs_x64(model, path):
    jk.save(path, model)
    with jax.enable_x64(False):
        assert "float64" in refusal(path) and "jax_enable_x64" in refusal(path)


def test_newer_version(model, path):
    jk.save(path, model)
    rewrite(path, lambda description, _: description.update(version=99))
    assert "version 99" in refusal(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda description, _: description["content"].update(type="os.system"),
        lambda description, _: description["content"]["fields"].pop("mean"),
        lambda description, _: description.update(content=[1]),
        lambda description, _: description.pop("version"),
        lambda _, members: members.pop("1"),
        lambda _, members: members.update({"1": np.zeros(3)}),
        lambda _, members: members.update({"1": np.array([print], object)}),
    ],
)
def test_edited_file(change, model, path):
    jk.save(path, model)
    rewrite(path, change)
    assert "damaged" in refusal(path)


def test_file_that_declares_more_than_it_holds(model, path):
    header = io.BytesIO()
    huge = {"descr": "<f8", "fortran_order": False, "shape": (2**39,)}
    np.lib.format.write_array_header_1_0(header, huge)
    np.save(zeros := io.BytesIO(), np.zeros(2**20))
    for content, advice in (header, "too short"), (zeros, "larger than it is"):
        jk.save(path, model)
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("unused.npy", content.getvalue())
        assert "damaged" in refusal(path) and advice in refusal(path)


def test_foreign_files(path):
    writers = [
        lambda file: None,
        lambda file: pickle.dump(jk.gaussian(), file),
        lambda file: np.save(file, X),
        lambda file: np.savez(file, X=X),
        lambda file: np.savez(file, description="my data"),
    ]
    for write in writers:
        with path.open("wb") as file:
            write(file)
        assert "not a jaxkern file" in refusal(path)
    with pytest.raises(FileNotFoundError):
        jk.load(path.with_name("absent"))


@hypothesis.settings(max_examples=150)
@hypothesis.given(place=st.floats(0, 0.9999), is_cut=st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, place, is_cut):
    path, k = tmp_path_factory.getbasetemp() / "damaged.npz", 2.0 * jk.periodic([1.0, 3.0])
    jk.save(path, k)
    content = bytearray(path.read_bytes())
    content[(index := int(place * len(content)))] ^= 0x5A
    path.write_bytes(content[:index] if is_cut else content)
    try:
        assert eqx.tree_equal(jk.load(path), k) and not is_cut
    except jk.InputError as error:
        assert str(path) in str(error)


def test_failed_save_leaves_the_old_file(model, path, monkeypatch):
    jk.save(path, jk.linear())
    path.chmod(0o600)

    def full_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", full_disk)
        jk.save(path, model)
    assert repr(jk.load(path)) == "linear()" and list(path.parent.iterdir()) == [path]
    jk.save(path, replace(model, _history=History.of([1, 1], float)))
    assert len(jk.load(path).history) == 2 and path.stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_saved(path):
    with pytest.raises(jk.InputError, match="not a dict"):
        jk.save(path, {"k": jk.gaussian()})
    with pytest.raises(jk.InputError, match="traced"):
        jax.jit(lambda k: jk.save(path, k))(jk.gaussian())
    assert not path.exists()


def test_saving_over_a_file_on_a_mount_without_modes(path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError("Operation not permitted")

    jk.save(path, jk.gaussian(1.0))
    monkeypatch.setattr("os.chmod", refuse)
    jk.save(path, jk.gaussian(2.0))
    assert jk.load(path).lengthscale == pytest.approx(2.0)
