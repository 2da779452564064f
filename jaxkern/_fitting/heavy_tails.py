"""Student's t as `fit` learns with it."""

import math

import jax.numpy as jnp

from jaxkern.losses._base import Column, Table
from jaxkern.losses._student import StudentT


class PeakMatchedT(StudentT):
    """Its curvature is the precision of the normal density that has the same peak.

    That makes Laplace's likelihood exact as the noise goes to 0. With the expected curvature it is
    then too high by about 0.1 for each row, which pays a rough kernel to interpolate the noise.
    """

    def _curvature(self, f: Table, y: Table, precision: Column) -> Table:
        return 2 * math.pi * jnp.exp(-2 * self._constant(f, precision))
