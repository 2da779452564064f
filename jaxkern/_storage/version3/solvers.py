"""Version 3 records of the solvers that take linear time."""

from jaxkern._storage.fields import Decoder

DECODERS: dict[str, Decoder] = {}
