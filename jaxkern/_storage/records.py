"""Objects as a JSON description and a set of arrays, and back."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._model.model import Model
from jaxkern._model.padding import as_saved
from jaxkern._parameters.stored import Split
from jaxkern._storage.kinds import KIND_OF, KINDS
from jaxkern._storage.migrations import MIGRATIONS
from jaxkern._storage.outlines import ITEMS, PLAIN, Outline


class Writer:
    """It collects the arrays and the user's own code of whatever it describes."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.outlines: list[Outline] = []
        self.version = 1  # The earliest that has these records, so that more releases open them.

    def describe(self, thing: Any) -> Any:
        thing = thing.item() if isinstance(thing, np.generic) else thing
        cls = type(thing)
        if cls is float and not math.isfinite(thing):
            return {"type": "float", "value": str(thing)}
        if cls in PLAIN:
            return thing
        if cls is tuple:
            return list(map(self.describe, thing))
        if cls is list:
            return {"type": "list", "items": self.describe(tuple(thing))}
        if cls is dict:
            return {"type": "dict", "items": self.describe(tuple(thing.items()))}
        if cls in ITEMS and not getattr(thing, "tzinfo", None):
            return {"type": "item", "value": self._array(np.asarray(thing, ITEMS[cls]))}
        if cls is Split:
            return {"type": "held", "value": self.describe(thing.whole)}
        if cls in KIND_OF:
            fields, version = KIND_OF[cls].written(as_saved(thing) if cls is Model else thing)
            self.version = max(self.version, version)
            return {"type": KIND_OF[cls].name, "fields": self.describe_each(fields)}
        if isinstance(thing, np.ndarray):  # As JAX reads it, which with x64 off is as float32.
            return self._array(thing.astype(jax.dtypes.canonicalize_dtype(thing.dtype), copy=False))
        if isinstance(thing, jax.Array) and jnp.issubdtype(thing.dtype, jax.dtypes.prng_key):
            data, generator = jax.random.key_data(thing), str(jax.random.key_impl(thing))
            return {"type": "key", "generator": generator, "value": self._array(data)}
        return self._array(thing) if isinstance(thing, jax.Array) else self._own(Outline.of(thing))

    def describe_each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.describe(value) for name, value in values.items()}

    def _array(self, array: Any) -> dict[str, Any]:
        name, is_foreign = str(len(self.arrays)), array.dtype.kind == "V"  # Such as bfloat16.
        self.arrays[name] = array.astype(np.float32) if is_foreign else array
        return {"type": "array", "name": name, "dtype": str(array.dtype), "shape": array.shape}

    def _own(self, outline: Outline) -> dict[str, Any]:
        alike = [known.has_code_of(outline) for known in self.outlines]
        if not any(alike):
            self.outlines.append(outline)
        number = [*alike, True].index(True)
        return {"type": "own", "number": number, "leaves": self.describe_each(outline.storable)}


class Reader:
    """The inverse of `Writer`. It builds only the kinds of the table, and `outlines`."""

    def __init__(self, arrays: Mapping[str, np.ndarray], outlines: list[Outline], version: int):
        self.arrays, self.outlines = arrays, outlines
        self.decoders = {name: kind.read for name, kind in KINDS.items() if kind.version <= version}
        self.decoders |= MIGRATIONS if version <= 3 else {}

    def build(self, record: Any) -> Any:
        match record:
            case list():
                return tuple(map(self.build, record))
            case {"type": "float", "value": value}:
                return float(value)
            case {"type": "list", "items": items}:
                return list(self.build(items))
            case {"type": "dict", "items": items}:
                return dict(self.build(items))
            case {"type": "item", "value": value}:
                return self.array(value).item()
            case {"type": "held", "value": value}:
                return Split(self.build(value))
            case {"type": "key", "generator": generator, "value": value}:
                return jax.random.wrap_key_data(self.build(value), impl=generator)
            case {"type": "array", "dtype": dtype}:
                return _on_device(self.array(record), jnp.dtype(dtype))
            case {"type": "own", "number": number, "leaves": leaves}:
                return self.outlines[number].filled(self._each(leaves))
            case {"type": name, "fields": fields} if name in self.decoders:
                return self.decoders[name](**self._each(fields))
            case dict():
                raise ValueError(f"it has a malformed or unknown record, {record.get('type')!r}")
        return record

    def array(self, record: dict[str, Any]) -> np.ndarray:
        array, dtype = self.arrays[record["name"]], jnp.dtype(record["dtype"])
        stored = np.dtype(np.float32) if dtype.kind == "V" else dtype
        if list(array.shape) != record["shape"] or not np.can_cast(array.dtype, stored, "equiv"):
            raise ValueError(f"array {record['name']} is not as it is described")
        return array

    def _each(self, records: dict[str, Any]) -> dict[str, Any]:
        return {name: self.build(record) for name, record in records.items()}


def _on_device(array: np.ndarray, dtype: np.dtype) -> jax.Array:
    converted = array.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False)
    if converted.dtype != dtype and (dtype.kind not in "iu" or (converted != array).any()):
        raise InputError(
            f"it holds {dtype} numbers, which JAX would cut to {converted.dtype} with x64 off. "
            'Call jax.config.update("jax_enable_x64", True) first.'
        )
    return jax.device_put(converted)
