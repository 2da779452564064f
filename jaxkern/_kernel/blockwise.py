"""Kernels whose formula is written on blocks of points."""

import abc

import jax.numpy as jnp

from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._points.sets import Point, Points, singleton


class Blockwise(Kernel):
    """A pair of points is a block of one entry."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        only = jnp.zeros(1, int)
        return self.gram_entries(singleton(x), singleton(y))(only, only)[0, 0]

    @abc.abstractmethod
    def gram_entries(self, X: Points, Z: Points) -> Entries: ...
