"""The file itself: an `.npz` whose member `description` is JSON."""

import contextlib
import json
import math
import os
import pathlib
import shutil
import tempfile
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy

from jaxkern._errors import InputError
from jaxkern._storage.kinds import VERSION


def write(path: Any, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The file appears whole or not at all: it is written aside, and then takes the name."""
    target = pathlib.Path(path).resolve()
    target.parent.stat()  # An error then names the missing folder, and not the draft in it.
    text = json.dumps({"format": "jaxkern"} | description, allow_nan=False)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        draft = pathlib.Path(folder, "draft")
        with draft.open("wb") as file:
            np.savez(file, description=np.asarray(text), **arrays)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # The file may be new, or its mount may have no modes.
            shutil.copymode(target, draft)
        os.replace(draft, target)


def read(path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise InputError("it is damaged, or not a jaxkern file: it is no whole .npz archive.")
        try:
            with zipfile.ZipFile(file) as members:
                _require_plain(members, os.fstat(file.fileno()).st_size)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return _checked(archive.get("description")), dict(archive)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # One wrong byte can fail in any of several parsers.
            raise damaged(error) from error


def _require_plain(archive: zipfile.ZipFile, size: int) -> None:
    """Before any array is made: the file must hold every byte that its members declare."""
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("its members are larger than it is, and jk.save compresses nothing")
    for member in archive.infolist():
        with archive.open(member) as stream:
            is_short = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
        if math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
            raise ValueError(f"{member.filename} is too short for an array of shape {shape}")


def damaged(cause: Exception) -> InputError:
    return InputError(f"it is damaged, or not a jaxkern file ({type(cause).__name__}: {cause}).")


def _checked(member: Any) -> dict[str, Any]:
    description = None if member is None else json.loads(str(member))
    if not isinstance(description, dict) or description.get("format") != "jaxkern":
        raise InputError("it is not a jaxkern file: it has no description by jk.save.")
    if (version := description["version"]) > VERSION:
        raise InputError(
            f"it has format version {version}, which is newer than this jaxkern reads (up to "
            f"{VERSION}). Upgrade jaxkern."
        )
    return description
