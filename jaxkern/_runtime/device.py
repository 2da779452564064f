"""The device in use, and the choice between a CPU's routes and an accelerator's.

Nothing else in the library asks JAX about the backend. Python reads `device_in_use`, and traced
code calls `by_platform`, so that a program is right for the platform that it is lowered for.
"""

import contextlib
import functools
import math
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
from jaxtyping import Array, Bool, PyTree

_Result = TypeVar("_Result")

_CPU_BUDGET = 2e9
_UNREPORTED_HOST_BYTES = 16e9  # Windows has no sysconf.
_UNREPORTED_ACCELERATOR_BYTES = 6e9  # What JAX takes of an 8 GB card, about the smallest in use.
_ABSENT_ACCELERATOR_BYTES = 11.8e9  # What it takes of a T4, which is the GPU of Colab.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


class Device(NamedTuple):
    """What the sizing of work needs to know of a device."""

    platform: str
    bytes: float

    @property
    def is_accelerator(self) -> bool:
        return self.platform != "cpu"

    @property
    def budget(self) -> float:
        """The bytes that the library may use unasked: 2 GB on a CPU, half of an accelerator's."""
        return self.bytes / 2 if self.is_accelerator else min(_CPU_BUDGET, self.bytes / 2)


# JAX keys its caches on this context, so no program is shared between real and imitated devices.
_imitated = jax.make_user_context(None)
_is_accelerator_route = jax.make_user_context(None)  # None outside the routes of `by_platform`.


def imitating(device: Device) -> contextlib.AbstractContextManager[None]:
    """Take the routes and sizes of `device` on whatever hardware there is. Tests use this."""
    return _imitated(device)


def device_in_use(data: PyTree = None) -> Device:
    """Where work on `data` runs: where it is committed, or else on JAX's default device."""
    if _imitated.value is not None:
        return _imitated.value
    device = _committed_device(data) or _default_device()
    if device.platform == "cpu":
        return Device("cpu", host_bytes())
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return Device(device.platform, limit or _UNREPORTED_ACCELERATOR_BYTES)


def platform_in_use(data: PyTree = None) -> str:
    """`device_in_use(data).platform`, without the time that reading its memory takes."""
    return (_imitated.value or _committed_device(data) or _default_device()).platform


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Work on host arrays in float64. A TPU has none, so there the work goes to the CPU."""
    device = "cpu" if platform_in_use() == "tpu" else jax.default_device.value
    with jax.enable_x64(True), jax.default_device(device):
        yield


def accelerator_bytes() -> float:
    """The memory that an accelerator's routes are sized for, also when a CPU traces them."""
    device = device_in_use()
    return device.bytes if device.is_accelerator else _ABSENT_ACCELERATOR_BYTES


def by_platform(*, cpu: Callable[[], _Result], accelerator: Callable[[], _Result]) -> _Result:
    """The result of one of two routes. Both are traced, and only one is compiled.

    Within a route, a further choice traces only the same side.
    """
    if (is_accelerator := _known_route()) is not None:
        return accelerator() if is_accelerator else cpu()

    return jax.lax.platform_dependent(
        cpu=lambda: on_route(False, cpu), default=lambda: on_route(True, accelerator)
    )


def on_route(is_accelerator: bool, work: Callable[[], _Result]) -> _Result:
    """`work()`, with every choice in it made as for that platform."""
    with _is_accelerator_route(is_accelerator):
        return work()


def is_accelerator_route() -> bool:
    """Whether the code being traced is known to be for an accelerator alone."""
    return bool(_known_route())


def sized(work: Callable[..., _Result], *, cpu: Any, accelerator: Any, most: Any = None) -> _Result:
    """`work(size)` with the size for the platform, up to `most`. Equal sizes are traced once."""
    if most is not None:
        cpu, accelerator = min(cpu, most), min(accelerator, most)
    if cpu == accelerator:
        return work(cpu)
    return by_platform(cpu=lambda: work(cpu), accelerator=lambda: work(accelerator))


def cpu_shortcut(
    applies: Bool[Array, ""], shortcut: Callable[[], _Result], general: Callable[[], _Result]
) -> _Result:
    """`shortcut()` if it applies on a CPU. On an accelerator a branch would wait for the host."""
    if is_accelerator_route():
        return general()
    # XLA removes a branch on a constant, and in this way each side is traced only once.
    return jax.lax.cond(
        by_platform(cpu=lambda: applies, accelerator=lambda: False), shortcut, general
    )


def host_bytes() -> float:
    """The memory that NumPy works in: the machine's, or less if the process is limited."""
    if not hasattr(os, "sysconf"):
        return _UNREPORTED_HOST_BYTES
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [os.sysconf("SC_PHYS_PAGES") * page, _container_bytes()]
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(addresses - page * (_first_number("/proc/self/statm") or 0))
    return min(limits)


@functools.cache
def _container_bytes() -> float:
    return min(_first_number(path) or math.inf for path in _CONTAINER_LIMITS)


def _first_number(path: str) -> int | None:
    try:
        return int(pathlib.Path(path).read_text("ascii").split()[0])
    except (OSError, ValueError):  # There is no such file, or it says "max".
        return None


def _known_route() -> bool | None:
    """Whether the code being traced is for an accelerator, if that is settled yet."""
    route, imitated = _is_accelerator_route.value, _imitated.value
    return imitated.is_accelerator if route is None and imitated is not None else route


def is_committed(leaf: Any) -> bool:
    """Whether `leaf` is a concrete array that has been placed on devices by choice."""
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed


def _committed_device(data: PyTree) -> Any:
    for leaf in jax.tree.leaves(data):
        if is_committed(leaf):
            return next(iter(leaf.sharding.addressable_devices), None)
    return None


def _default_device() -> Any:
    chosen = jax.default_device.value  # A device, the name of a platform, or None.
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
