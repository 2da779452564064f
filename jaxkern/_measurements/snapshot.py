"""An operator, with its variables as they are now."""

import copy
import dis
import functools
import hashlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np


class Snapshot:
    """A function that keeps the values of the variables that it reads.

    An operator is traced long after it is given, when the variable of the loop that made it, an
    axis or a boundary value, has moved on. So it gets its own copy of arrays and containers, and of
    the functions and objects of its own module. Snapshots of the same objects with the same
    contents are equal, so they share a compilation.
    """

    def __init__(self, fn: Callable[..., Any]):
        self.original = fn
        self._module = getattr(getattr(fn, "func", fn), "__module__", None)
        self._copies: dict[int, tuple[Any, Any]] = {}  # It keeps originals, so no id is reused.
        self._key: list[int | bytes] = []
        self._fn = self._copied(fn)
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)

    def __call__(self, *arguments: Any) -> Any:
        return self._fn(*arguments)

    def __hash__(self) -> int:
        return hash(tuple(self._key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.original,)

    def __deepcopy__(self, memo: Any) -> "Snapshot":
        return self

    def _copied(self, value: Any) -> Any:
        if type(value) is types.MethodType:  # It is a new object each time that it is named.
            return types.MethodType(self._copied(value.__func__), self._copied(value.__self__))
        self._key.append(id(value))
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # What refers to itself gets the original.
            self._copies[id(value)] = value, self._copy(value)
        return self._copies[id(value)][1]

    def _copy(self, value: Any) -> Any:
        cls = type(value)
        if cls is np.ndarray:
            self._key.append(hashlib.sha256(value.tobytes()).digest())
            return value.copy()
        if cls in (list, tuple, set):
            return cls(map(self._copied, value))
        if cls is dict:
            return {self._copied(key): self._copied(item) for key, item in value.items()}
        if cls is functools.partial:
            fn, *arguments = map(self._copied, (value.func, *value.args))
            return functools.partial(fn, *arguments, **self._copied(value.keywords))
        if cls is types.FunctionType:
            return self._function(value) if value.__module__ == self._module else value
        is_own = cls is types.SimpleNamespace or cls.__module__ == self._module
        if is_own and hasattr(value, "__dict__") and (twin := copy.copy(value)) is not value:
            vars(twin).update(self._copy(dict(vars(value))))
            return twin
        return value

    def _function(self, fn: types.FunctionType) -> types.FunctionType:
        steps = [step for code in _nested(fn.__code__) for step in dis.get_instructions(code)]
        names = lambda *operations: {step.argval for step in steps if step.opname in operations}
        loaded = sorted(names("LOAD_GLOBAL", "LOAD_NAME") & fn.__globals__.keys())
        read = {name: self._copied(fn.__globals__[name]) for name in loaded}
        read |= {name: fn.__globals__.get(name) for name in ("__name__", "__package__")}
        # A variable that the function assigns to stays shared, as does one with no value yet.
        cells = tuple(
            cell
            if name in names("STORE_DEREF") or cell == types.CellType()
            else types.CellType(self._copied(cell.cell_contents))
            for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        )
        scope = fn.__globals__ if names("STORE_GLOBAL") else read
        twin = types.FunctionType(
            fn.__code__, scope, fn.__name__, self._copied(fn.__defaults__), cells
        )
        twin.__kwdefaults__ = self._copied(fn.__kwdefaults__)
        vars(twin).update(vars(fn))
        return twin


def as_of_now(fn: Any) -> Any:
    """A pytree, such as an Equinox module, is immutable already."""
    return Snapshot(fn) if callable(fn) and jax.tree_util.all_leaves([fn]) else fn


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
