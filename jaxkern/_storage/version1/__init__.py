"""The decoders of version 1.

The kinds and the fields that they take are frozen, since files hold them. What they build follows
today's classes.
"""

from jaxkern._storage.version1 import kernels, models

DECODERS = kernels.DECODERS | models.DECODERS
