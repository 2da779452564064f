"""Version 3 records of losses, priors and trends."""

from jaxkern._storage.fields import Decoder

DECODERS: dict[str, Decoder] = {}
