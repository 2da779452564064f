"""The versions of the format, and the decoders that bring each to today's classes.

A file is read by the decoders of its own version. A new version starts from those of the last, and
adds kinds, or replaces those whose records have changed.
"""

from jaxkern._storage import version1, version2, version3
from jaxkern._storage.fields import Decoder

DECODERS: dict[int, dict[str, Decoder]] = {
    1: version1.DECODERS,
    2: version1.DECODERS | version2.DECODERS,
    3: version1.DECODERS | version2.DECODERS | version3.DECODERS,
}


def current_version() -> int:
    """The version whose records the encoders write."""
    return max(DECODERS)


def earliest_version(kinds: set[str]) -> int:
    """The first version with today's records for these kinds, so that more releases open a file."""
    latest = DECODERS[current_version()]
    return min(v for v, own in DECODERS.items() if all(own.get(k) is latest[k] for k in kinds))
