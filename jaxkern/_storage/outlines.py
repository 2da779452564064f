"""A user's own functions and classes. A file holds their numbers, and `like` gives the rest."""

import dataclasses
import datetime
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._measurements.snapshot import Snapshot
from jaxkern._parameters.printing import call_text, show
from jaxkern._parameters.stored import Split
from jaxkern._storage.kinds import KIND_OF

PLAIN = (type(None), bool, int, float, str)
ITEMS = {  # Class labels that JSON lacks, and the NumPy type that holds each.
    bytes: "S",
    datetime.date: "M8[D]",
    datetime.datetime: "M8[us]",
    datetime.timedelta: "m8[us]",
}


class Outline(NamedTuple):
    """A user's object, and its leaves by path."""

    thing: Any
    layout: Any
    leaves: dict[str, Any]

    @classmethod
    def of(cls, thing: Any) -> "Outline":
        pairs, layout = jax.tree.flatten_with_path(thing, is_leaf=_is_storable)
        return cls(thing, layout, {jax.tree_util.keystr(path): leaf for path, leaf in pairs})

    @property
    def storable(self) -> dict[str, Any]:
        return {path: leaf for path, leaf in self.leaves.items() if _is_storable(leaf)}

    @property
    def label(self) -> str:
        """Its name, with the settings that a file cannot restore."""
        if self._is_opaque:
            return _name(self.thing)
        fields = dataclasses.fields(self.thing) if isinstance(self.thing, eqx.Module) else ()
        static = {f.name: vars(self.thing).get(f.name) for f in fields if f.metadata.get("static")}
        code = {path.lstrip("."): v for path, v in self.leaves.items() if not _is_storable(v)}
        return call_text(type(self.thing).__name__, (), static | code, _name)

    @property
    def may_be_renamed(self) -> bool:
        """Code may; a value that is nothing but its name, such as a class label, may not."""
        return callable(self.thing) or not self._is_opaque

    @property
    def _is_opaque(self) -> bool:
        return "" in self.leaves

    def has_code_of(self, other: "Outline") -> bool:
        """Whether the two differ only in what a file stores."""
        code = lambda own: [None if _is_storable(leaf) else leaf for leaf in own.leaves.values()]
        return self.layout == other.layout and code(self) == code(other)

    def filled(self, saved: dict[str, Any]) -> Any:
        if isinstance(self.thing, type) and saved:
            raise InputError(f"like has the class {self.label}. Pass an instance of it.")
        if saved.keys() != self.storable.keys():
            raise InputError(
                f"like has a {self.label} with values at {list(self.storable)}, where the saved "
                f"one has them at {list(saved)}. Build it as the saved one was built."
            )
        # A class of points may well have other rows, but a network's shapes are part of its code.
        for path, leaf in saved.items() if callable(self.thing) else ():
            own = self.leaves[path]
            if eqx.is_array(leaf) and eqx.is_array(own) and leaf.shape != own.shape:
                raise InputError(
                    f"like has a {self.label} whose {path} has shape {own.shape}, where the saved "
                    f"one has {leaf.shape}. Build it as the saved one was built."
                )
        return self.layout.unflatten((self.leaves | saved).values())


def matched(labels: list[str], offered: list[Outline]) -> list[Outline]:
    """One of `offered` for each label: by name, and then in order for any that were renamed."""
    spare, found = dict(enumerate(offered)), {}
    for place, label in enumerate(labels):
        if alike := [number for number in spare if spare[number].label == label]:
            found[place] = spare.pop(alike[0])
    missing = [place for place in range(len(labels)) if place not in found]
    renamed = [outline for outline in spare.values() if outline.may_be_renamed]
    if missing and len(missing) != len(renamed):
        supplied = ", ".join(outline.label for outline in offered) or "none"
        raise InputError(
            f"it uses your own code, which is never stored: {', '.join(labels)}. Pass like= a "
            "kernel or model built with that code, or a tuple of those functions and objects. "
            f"Now like supplies {supplied}."
        )
    found |= zip(missing, renamed, strict=False)
    return [found[place] for place in range(len(labels))]


def _name(thing: Any) -> str:
    thing = thing.original if isinstance(thing, Snapshot) else thing
    if isinstance(thing, functools.partial):
        return call_text("partial", (thing.func, *thing.args), thing.keywords, _name)
    text = show(thing)
    return type(thing).__name__ if " at 0x" in text else text


def _is_storable(leaf: Any) -> bool:
    is_known = type(leaf) in (*PLAIN, Split) or type(leaf) in KIND_OF
    return is_known or isinstance(leaf, np.ndarray | np.generic | jax.Array)
