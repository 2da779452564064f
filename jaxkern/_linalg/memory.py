"""How much memory the device has, and refusal of work that cannot fit."""

import os

import jax

from jaxkern._errors import InputError

_CPU_DENSE_BYTES = 2e9
_UNREPORTED_BYTES = 16e9  # Windows has no sysconf.


def _accelerator_bytes() -> float | None:
    device = jax.local_devices()[0]
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


def device_bytes() -> float:
    """The memory of the default device."""
    if limit := _accelerator_bytes():
        return limit
    if not hasattr(os, "sysconf"):
        return _UNREPORTED_BYTES
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def comfortable_bytes() -> float:
    """What the library may use unasked: 2 GB on a CPU, or half an accelerator's memory."""
    limit = _accelerator_bytes()
    return limit / 2 if limit else _CPU_DENSE_BYTES


def require_memory(needed: float, work: str, advice: str) -> None:
    """Refuse `work` before anything is allocated if it needs more bytes than the device has."""
    if needed > (available := device_bytes()):
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, but the device has "
            f"{available / 1e9:,.1f} GB. {advice}"
        )
