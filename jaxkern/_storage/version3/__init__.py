"""The decoders that version 3 adds. As in version 1, their kinds and fields are frozen."""

from jaxkern._storage.version3 import fitting, losses, outputs, solvers

DECODERS = fitting.DECODERS | losses.DECODERS | outputs.DECODERS | solvers.DECODERS
