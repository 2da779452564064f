"""Kernels between graphs, which `encode` turns into points, and between the nodes of one graph."""

from jaxkern.graphs._encoding import encode
from jaxkern.graphs._nodes import diffusion, matern
from jaxkern.graphs._random_walk import random_walk
from jaxkern.graphs._shortest_path import shortest_path
from jaxkern.graphs._weisfeiler_lehman import weisfeiler_lehman

__all__ = ["diffusion", "encode", "matern", "random_walk", "shortest_path", "weisfeiler_lehman"]
