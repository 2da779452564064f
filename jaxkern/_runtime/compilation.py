"""The one way in which the library compiles a function, and the programs that it keeps."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import equinox as eqx
import jax

from jaxkern._runtime.device import on_route, platform_in_use
from jaxkern._runtime.effort import GPU_OPTIONS, Effort
from jaxkern._runtime.threads import one_blas_thread
from jaxkern._runtime.tracing import is_tracing

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# A program holds megabytes and dozens of memory maps, of which Linux allows a process 65,530.
_MOST_PROGRAMS = 256


@jax.tree_util.register_static
class _Skeleton(NamedTuple):
    """A tree without its arrays."""

    layout: Any
    leaves: tuple[Any, ...]  # `None` for an array.
    types: tuple[type, ...]  # They keep 1 apart from 1.0.

    @classmethod
    def split(cls, tree: Any) -> tuple["_Skeleton", list[Any]]:
        leaves, layout = jax.tree.flatten(tree)
        rest = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        arrays = [leaf for leaf, other in zip(leaves, rest, strict=True) if other is None]
        return cls(layout, rest, tuple(map(type, rest))), arrays

    def filled(self, arrays: list[Any]) -> Any:
        each = iter(arrays)
        return self.layout.unflatten(next(each) if leaf is None else leaf for leaf in self.leaves)


def compiled(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile `fn`, with arrays traced and all else static.

    Products in a user's own functions run at full precision too.
    """

    @functools.wraps(fn)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        skeleton, arrays = _Skeleton.split((args, kwargs))
        key = fn, skeleton, tuple(array.shape for array in arrays)
        program = _part(*key).part if is_tracing() else _whole(*key).whole
        skeleton, arrays = program(arrays)
        return skeleton.filled(arrays)

    return call


class _Program:
    """A function at one set of shapes. What JAX compiles for it is freed along with it."""

    def __init__(self, fn: Callable[..., Any], skeleton: _Skeleton, shapes: tuple[Any, ...]):
        def precise(arrays: list[Any]) -> tuple[_Skeleton, list[Any]]:
            args, kwargs = skeleton.filled(arrays)
            with jax.default_matmul_precision("highest"):
                return _Skeleton.split(fn(*args, **kwargs))

        precise.__name__ = precise.__qualname__ = fn.__name__
        self.function, self.part = precise, jax.jit(precise)
        self.on_gpu = jax.jit(precise, compiler_options=GPU_OPTIONS)
        self.tuned: Any = None
        self.is_small = False

    def whole(self, arrays: list[Any]) -> tuple[_Skeleton, list[Any]]:
        """Run it outside any trace. There the platform is known, so only its routes are traced."""
        platform = platform_in_use(arrays)
        run: Any = {"cpu": self._on_cpu, "gpu": self.on_gpu}.get(platform, self.part)
        run = self.part if jax.config.values["jax_disable_jit"] else run
        return on_route(platform != "cpu", lambda: run(arrays))

    def _on_cpu(self, arrays: list[Any]) -> tuple[_Skeleton, list[Any]]:
        if self.tuned is None:
            self.is_small, options = Effort.of(self.part.trace(arrays).jaxpr)
            self.tuned = jax.jit(self.function, compiler_options=options)
        if not self.is_small:
            return self.tuned(arrays)
        with one_blas_thread():
            skeleton, results = self.tuned(arrays)
            return skeleton, jax.block_until_ready(results)


_whole, _part = (functools.lru_cache(_MOST_PROGRAMS)(_Program) for _ in range(2))
