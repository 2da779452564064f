"""What encoders and decoders are made of: the fields of a record, and those of an object."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from jaxkern._errors import InputError

_Module = TypeVar("_Module")


class Record:
    """A built-in object as a file holds it. A field may be anything savable, or another record."""

    def __init__(self, kind: str, /, **fields: Any):
        self.kind, self.fields = kind, fields


Encoder: TypeAlias = Callable[[Any], Record]
Decoder: TypeAlias = Callable[..., Any]  # It takes the decoded fields of a record as keywords.


def encoder(kind: str, *attributes: str, unsaved: tuple[str, ...] = ()) -> Encoder:
    """Record these attributes, in their stored form, under their names less a leading underscore.

    Any other field must be `unsaved`, as a cache is, or have its default. So a field that is added
    to the class is never lost silently.
    """

    def encode(thing: Any) -> Record:
        stored = vars(thing)
        for field in dataclasses.fields(thing):
            if field.name not in attributes + unsaved and not _is_default(
                field, stored[field.name]
            ):
                raise InputError(f"A file has no place for the {field.name} of a {kind}.")
        return Record(kind, **{name.lstrip("_"): stored[name] for name in attributes})

    return encode


def decoder(cls: type, *attributes: str) -> Decoder:
    """The inverse of `encoder`, for a record whose fields are all still attributes of `cls`."""
    names = [name.lstrip("_") for name in attributes]

    def decode(**fields: Any) -> Any:
        if fields.keys() != set(names):
            raise ValueError(f"a {cls.__name__} has the fields {list(fields)}, not {names}")
        return assemble(cls, **{name: fields[name.lstrip("_")] for name in attributes})

    return decode


def assemble(cls: type[_Module], /, **attributes: Any) -> _Module:
    """An instance with these attributes, and defaults for the rest.

    No constructor runs, so nothing is rounded again.
    """
    instance = object.__new__(cls)
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        value = attributes.pop(field.name) if field.name in attributes else _default(field)
        if value is dataclasses.MISSING:
            raise TypeError(f"a {cls.__name__} needs its {field.name}")
        vars(instance)[field.name] = value
    if attributes:
        raise TypeError(f"a {cls.__name__} has no {', '.join(attributes)}")
    return instance


def _default(field: dataclasses.Field[Any]) -> Any:
    make = field.default_factory
    return field.default if make is dataclasses.MISSING else make()


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    default = _default(field)
    return type(value) is type(default) and value == default
