"""How much work a device takes at once, and the refusal of work that cannot fit."""

from typing import NamedTuple

from jaxtyping import PyTree

from jaxkern._errors import InputError
from jaxkern._runtime.device import accelerator_bytes, device_in_use, host_bytes

_CPU_ENTRIES, _CPU_NUMBERS = 2**18, 2**22  # A block of these stays in the cache.
_BLOCKS_IN_MEMORY = 64  # of an accelerator
_MOST_ACCELERATOR_ENTRIES = 2**27  # A larger block would hide no more of the cost of its launch.
_ACCELERATOR_NUMBERS_PER_ENTRY = 4


class Area(NamedTuple):
    """How many entries of a matrix each platform computes in one block."""

    cpu: int
    accelerator: int

    @classmethod
    def of(
        cls, itemsize: int, footprint: int = 1, most: float = _MOST_ACCELERATOR_ENTRIES
    ) -> "Area":
        """`footprint` is the size, for one entry, of the largest array on the way to a block."""
        entries = int(min(most, accelerator_bytes() / itemsize / _BLOCKS_IN_MEMORY))
        return cls(
            max(1, min(_CPU_ENTRIES, _CPU_NUMBERS // footprint)),
            max(1, min(entries, _ACCELERATOR_NUMBERS_PER_ENTRY * entries // footprint)),
        )


def require_memory(needed: float, work: str, advice: str, data: PyTree = None) -> None:
    """Refuse `work` on `data`, before anything is allocated, if it needs more bytes than exist."""
    _require(needed, device_in_use(data).bytes, "device", work, advice)


def require_host_memory(needed: float, work: str, advice: str) -> None:
    """The same for work in NumPy or SciPy."""
    _require(needed, host_bytes(), "host", work, advice)


def _require(needed: float, available: float, place: str, work: str, advice: str) -> None:
    if needed > available:
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, but the {place} has "
            f"{available / 1e9:,.1f} GB. {advice}"
        )
