"""The versions of the format, and the decoders that bring each to today's classes.

A file is read by the decoders of its own version. A new version starts from those of the last, and
replaces the kinds whose records have changed: `2: version1.DECODERS | version2.DECODERS`.
"""

from jaxkern._storage import version1
from jaxkern._storage.fields import Decoder

DECODERS: dict[int, dict[str, Decoder]] = {1: version1.DECODERS}


def current_version() -> int:
    """The version that the encoders write."""
    return max(DECODERS)
