"""Kernels on spheres, tori, rotations, triangulated surfaces and positive definite matrices."""

from jaxkern.manifolds._spd import spd
from jaxkern.manifolds._surface import surface
from jaxkern.manifolds._torus import torus
from jaxkern.manifolds._zonal import from_degrees, rotations, sphere

__all__ = ["from_degrees", "rotations", "spd", "sphere", "surface", "torus"]
