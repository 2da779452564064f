"""Version 3 records of matrix kernels and what measures them."""

from jaxkern._storage.fields import Decoder

DECODERS: dict[str, Decoder] = {}
