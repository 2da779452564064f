"""`save` and `load`."""

import os
from typing import Any

import jax
import numpy as np

from jaxkern._catalogue.featured import FeatureMap
from jaxkern._errors import InputError, warn
from jaxkern._fitting.classify import Classifier
from jaxkern._kernel.base import Kernel
from jaxkern._learning.summary import Summary
from jaxkern._measurements.function import Function
from jaxkern._model.model import Component, Model
from jaxkern._model.padding import restored
from jaxkern._model.sample_paths import SamplePaths
from jaxkern._runtime.tracing import is_concrete
from jaxkern._storage import archive
from jaxkern._storage.fingerprint import agree, fingerprint, probe_rows
from jaxkern._storage.outlines import matched
from jaxkern._storage.records import Reader, Writer
from jaxkern.control._controller import Controller
from jaxkern.losses._base import Loss
from jaxkern.solvers._solver import Solver

_SAVABLE = (
    Kernel | Function | Model | Classifier | Controller | FeatureMap | Solver | SamplePaths | Loss
) | (Component | Summary)


def save(path: str | os.PathLike[str], thing: Any) -> None:
    """Write a model, a kernel or another of jaxkern's objects to one file.

    The file is an `.npz` of arrays with a JSON description, at exactly `path`. Its size grows as
    the number of rows, and every later release opens it. A save that fails leaves any old file
    whole. Of your own functions and classes only the numbers are stored; see `load`. It also
    takes a function, classifier, controller, feature map, solver, loss, sample paths, component or
    summary.

    >>> jk.save("kernel.npz", 2.0 * jk.matern(2.5))
    >>> jk.load("kernel.npz")
    2 * matern(nu=2.5, lengthscale=1)
    """
    if not isinstance(thing, _SAVABLE):
        raise InputError(
            "save(path, thing) takes a kernel, function, model, classifier, controller, feature "
            f"map or solver, not a {type(thing).__name__}. Of an estimator, save its model_."
        )
    if not is_concrete(thing):
        raise InputError("save cannot be traced. Return the result from jit or grad, and save it.")
    writer = Writer()
    content = writer.describe(thing)
    description = {"version": writer.version, "content": content}
    description["own"] = [outline.label for outline in writer.outlines]
    description["evidence"] = {"rows": [], "values": {}}  # The format's name for the fingerprint.
    if writer.outlines:
        # An estimator's model is float64 even while x64 is off.
        is_wide = any(array.dtype == np.float64 for array in writer.arrays.values())
        with jax.enable_x64(is_wide):
            rows = probe_rows(thing)
            values = writer.describe_each(fingerprint(thing, rows))
        description["evidence"] = {"rows": rows, "values": values}
    archive.write(path, description, writer.arrays)


def load(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Read a file that `save` wrote. This runs no pickle, and imports nothing that the file names.

    Args:
        path: The file.
        like: Your own functions and classes, if it uses any: a kernel or model that is built with
            them, or a tuple of kernels and functions. Their arrays come from the file;
            static fields, and what a function closes over, come from `like`.

    Raises:
        InputError: If the file is damaged, foreign or of a newer version, if it holds float64 with
            x64 off, or if `like` is missing or is not the code that was saved.

    >>> k = jk.warp(jk.linear(), jnp.square)
    >>> jk.save("model.npz", jk.ridge(k, [2.0], [4.0], 0))
    >>> round(float(jk.load("model.npz", like=k)(3.0)), 4)
    9.0
    """
    try:
        thing = _read(path, like)
    except InputError as error:
        raise InputError(f"Cannot load {os.fspath(path)}: {error}") from error.__cause__
    is_model = lambda node: isinstance(node, Model)
    return jax.tree.map(lambda n: restored(n) if is_model(n) else n, thing, is_leaf=is_model)


def _read(path: Any, like: Any) -> Any:
    description, arrays = archive.read(path)
    (offer := Writer()).describe(like)
    try:
        labels = description["own"]
        reader = Reader(arrays, matched(labels, offer.outlines), description["version"])
        thing = reader.build(description["content"])
        rows, values = description["evidence"]["rows"], description["evidence"]["values"]
        saved = {name: reader.array(record) for name, record in values.items()}
        if not isinstance(thing, _SAVABLE):
            raise TypeError(f"it holds a {type(thing).__name__}")
    except InputError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise archive.damaged(error) from error

    given = [outline.label for outline in reader.outlines]
    try:
        found = fingerprint(thing, rows) if saved else {}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"the code in like, {', '.join(given)}, fails at the saved points: {error}"
        ) from error
    if not all(name in found and agree(saved[name], found[name]) for name in saved):
        raise InputError(
            f"the code in like, {', '.join(given)}, gives other values at the saved points than "
            f"the code that was saved, {', '.join(labels)}. Pass that code, in that order."
        )
    if not saved and given != labels:
        warn(
            f"{os.fspath(path)} was saved with {', '.join(labels)}, but like supplies "
            f"{', '.join(given)}. Unless they were only renamed, this is another kernel.",
            UserWarning,
        )
    return thing
