"""Refusal of work that cannot fit in memory."""

from jaxtyping import PyTree

from jaxkern._errors import InputError
from jaxkern._runtime.device import device_in_use


def require_memory(needed: float, work: str, advice: str, data: PyTree = None) -> None:
    """Refuse `work` on `data`, before anything is allocated, if it needs more bytes than exist."""
    if needed > (available := device_in_use(data).bytes):
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, but the device has "
            f"{available / 1e9:,.1f} GB. {advice}"
        )
