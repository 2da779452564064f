"""The decoders that version 3 adds. As in version 1, their kinds and fields are frozen."""

from jaxkern._storage.version3 import losses, outputs, solvers

DECODERS = losses.DECODERS | outputs.DECODERS | solvers.DECODERS
