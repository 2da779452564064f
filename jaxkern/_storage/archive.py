"""The file itself: an `.npz` whose member `description` is JSON."""

import contextlib
import json
import os
import pathlib
import shutil
import tempfile
import zipfile
from typing import Any

import numpy as np

from jaxkern._errors import InputError
from jaxkern._storage.migrations import current_version


def write(path: Any, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The file appears whole or not at all: it is written aside, and then takes the name."""
    target = pathlib.Path(path).resolve()
    target.parent.stat()  # An error then names the missing folder, and not the draft in it.
    header = {"format": "jaxkern", "version": current_version()}
    text = json.dumps(header | description, allow_nan=False)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        draft = pathlib.Path(folder, "draft")
        with draft.open("wb") as file:
            np.savez(file, description=np.asarray(text), **arrays)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)


def read(path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise InputError("it is damaged, or not a jaxkern file: it is no whole .npz archive.")
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return _checked(archive.get("description")), dict(archive)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # One wrong byte can fail in any of several parsers.
            raise damaged(error) from error


def damaged(cause: Exception) -> InputError:
    return InputError(f"it is damaged, or not a jaxkern file ({type(cause).__name__}: {cause}).")


def _checked(member: Any) -> dict[str, Any]:
    description = None if member is None else json.loads(str(member))
    if not isinstance(description, dict) or description.get("format") != "jaxkern":
        raise InputError("it is not a jaxkern file: it has no description by jk.save.")
    if (version := description["version"]) > current_version():
        raise InputError(
            f"it has format version {version}, which is newer than this jaxkern reads (up to "
            f"{current_version()}). Upgrade jaxkern."
        )
    return description
