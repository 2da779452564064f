"""A plain function, with its variables as they are now."""

import dis
import types
from collections.abc import Callable, Iterator
from typing import Any


class Snapshot:
    """A function that keeps the values of the variables that it reads.

    An operator is traced long after it is given, when the variable of the loop that made it, an
    axis or a boundary value, has moved on. Snapshots of one function and the same objects are
    equal, so they share a compilation.
    """

    def __init__(self, fn: types.FunctionType):
        steps = [step for code in _nested(fn.__code__) for step in dis.get_instructions(code)]
        names = lambda *operations: {step.argval for step in steps if step.opname in operations}
        read = {
            name: fn.__globals__[name]
            for name in sorted(names("LOAD_GLOBAL") & fn.__globals__.keys())
        }
        cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        # A variable that the function assigns to stays shared.
        closed = {
            name: cells[name].cell_contents for name in sorted(cells.keys() - names("STORE_DEREF"))
        }
        self._fn = types.FunctionType(
            fn.__code__,
            fn.__globals__ if names("STORE_GLOBAL") else read,
            fn.__name__,
            fn.__defaults__,
            tuple(
                types.CellType(closed[name]) if name in closed else cell
                for name, cell in cells.items()
            ),
        )
        self._fn.__kwdefaults__ = fn.__kwdefaults__
        self.__name__ = fn.__name__
        self._held = (fn, *read.values(), *closed.values())

    def __call__(self, *arguments: Any) -> Any:
        return self._fn(*arguments)

    def __hash__(self) -> int:
        return hash(tuple(map(id, self._held)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and list(map(id, self._held)) == list(
            map(id, other._held)
        )


def as_of_now(fn: Callable[..., Any]) -> Callable[..., Any]:
    return Snapshot(fn) if isinstance(fn, types.FunctionType) else fn


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
