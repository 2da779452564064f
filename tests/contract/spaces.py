"""The kernels on strings, graphs and manifolds."""

import numpy as np
from scipy.spatial.transform import Rotation

import jaxkern as jk
from tests.contract.vectors import vectors

NODES = np.array([0, 3, 1, 2, 3, 0])
CORNERS = [[1, 1, 1], [1, -1, -2], [-1, 1, -1], [-1, -1, 1]]
FACES = [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]


def texts():
    return jk.strings.encode(["abcab", "", "b", "cabbacab", "abca", "abcab"])


def path(nodes):
    return np.eye(nodes, k=1) + np.eye(nodes, k=-1)


def molecules():
    first = (path(3), "CCO")
    others = [(1 - np.eye(3), "COC"), path(0), (np.zeros((2, 2)), "CN"), (path(5), "OCCOC")]
    return jk.graphs.encode([first, *others, first])


def directions():
    return vectors() / np.linalg.norm(vectors(), axis=1, keepdims=True)


def turns():
    return Rotation.from_rotvec(vectors()).as_matrix()


def covariances():
    roots = vectors(4).reshape(-1, 2, 2)
    return roots @ roots.mT + np.eye(2)


# fmt: off
CASES = {
    "spectrum": lambda: (jk.strings.spectrum(2), texts()),
    "mismatch": lambda: (jk.strings.mismatch(3, 1, "abc"), texts()),
    "weighted degree": lambda: (jk.strings.weighted_degree(2), texts()),
    "subsequence": lambda: (jk.strings.subsequence(2, 0.7), texts()),
    "weisfeiler lehman": lambda: (jk.graphs.weisfeiler_lehman(1), molecules()),
    "shortest path": lambda: (jk.graphs.shortest_path(), molecules()),
    "random walk": lambda: (jk.graphs.random_walk(0.3, steps=2), molecules()),
    "diffusion": lambda: (jk.graphs.diffusion(path(4), 0.7), NODES),
    "graph matern": lambda: (jk.graphs.matern(path(4), jk.positive(1.5), 2.0), NODES),
    "sphere": lambda: (jk.manifolds.sphere(1.5, 0.8), directions()),
    "torus": lambda: (jk.manifolds.torus(2.5, [0.8, 1.3], terms=12), vectors(2, 3.0)),
    "rotations": lambda: (jk.manifolds.rotations(np.inf, 0.8, terms=12), turns()),
    "surface": lambda: (jk.manifolds.surface(CORNERS, FACES, 1.5, 2.0), NODES),
    "spd": lambda: (jk.manifolds.spd(0.8), covariances()),
}
# fmt: on
