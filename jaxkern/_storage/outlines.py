"""A user's own functions and classes. A file holds their numbers, and `like` gives the rest."""

import dataclasses
import datetime
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxkern._core.formula import call, show
from jaxkern._core.stored import Split
from jaxkern._errors import InputError
from jaxkern._storage.kinds import NAMES

PLAIN = (type(None), bool, int, float, str)
ITEMS = {  # Class labels that JSON lacks, and the NumPy type that holds each.
    bytes: "S",
    datetime.date: "M8[D]",
    datetime.datetime: "M8[us]",
    datetime.timedelta: "m8[us]",
}


class UnfitLike(InputError):
    """`like` does not supply what a file needs."""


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
        if not isinstance(self.thing, eqx.Module):
            return show(self.thing)
        settings = {
            field.name: value
            for field in dataclasses.fields(self.thing)
            for value in [vars(self.thing).get(field.name)]
            if (field.metadata.get("static") and type(value) in PLAIN)
            or (callable(value) and not isinstance(value, eqx.Module))
        }
        return call(type(self.thing).__name__, **settings)

    def has_code_of(self, other: "Outline") -> bool:
        """Whether the two differ only in what a file stores."""
        code = lambda own: [None if _is_storable(leaf) else leaf for leaf in own.leaves.values()]
        return self.layout == other.layout and code(self) == code(other)

    def filled(self, saved: dict[str, Any]) -> Any:
        if saved.keys() != self.storable.keys():
            raise UnfitLike(
                f"like has a {self.label} with values at {list(self.storable)}, where the saved "
                f"one has them at {list(saved)}. Build it as the saved one was built."
            )
        # A class of points may well have other rows, but a network's shapes are part of its code.
        for path, leaf in saved.items() if callable(self.thing) else ():
            own = self.leaves[path]
            if eqx.is_array(leaf) and eqx.is_array(own) and leaf.shape != own.shape:
                raise UnfitLike(
                    f"like has a {self.label} whose {path} has shape {own.shape}, where the saved "
                    f"one has {leaf.shape}. Build it as the saved one was built."
                )
        return self.layout.unflatten((self.leaves | saved).values())


def matched(labels: list[str], offered: list[Outline]) -> list[Outline]:
    """One of `offered` for each label: by name, and then in order for any that were renamed."""
    spare, found = dict(enumerate(offered)), {}
    for place, label in enumerate(labels):
        for number in [number for number in spare if spare[number].label == label][:1]:
            found[place] = spare.pop(number)
    missing = [place for place in range(len(labels)) if place not in found]
    if missing and len(missing) != len(spare):
        supplied = ", ".join(outline.label for outline in offered) or "none"
        raise UnfitLike(
            f"it uses your own code, which is never stored: {', '.join(labels)}. Pass like= a "
            "kernel or model built with that code, or a tuple of the functions themselves. "
            f"Now like supplies {supplied}."
        )
    found |= zip(missing, spare.values(), strict=False)
    return [found[place] for place in range(len(labels))]


def _is_storable(leaf: Any) -> bool:
    is_known = type(leaf) in (*PLAIN, Split) or type(leaf) in NAMES
    return is_known or isinstance(leaf, np.ndarray | np.generic | jax.Array)
