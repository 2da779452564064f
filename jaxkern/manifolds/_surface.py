"""Kernels between the vertices of a triangle mesh."""

from typing import Any

import numpy as np
import scipy.sparse

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.matern_order import stored_order
from jaxkern._parameters.parameter import positive_number
from jaxkern._points.conversion import as_numbers
from jaxkern._spectra.eigenpairs import (
    EigenpairMatern,
    checked_terms,
    lowest_eigenpairs,
)

_MOST_VERTICES_IN_FULL, _TERMS_OTHERWISE = 3000, 500


class Surface(EigenpairMatern):
    """The Matérn kernel of the cotangent Laplacian of a mesh."""

    printed_name = "surface"


def _checked_mesh(vertices: Any, faces: Any) -> tuple[np.ndarray, np.ndarray]:
    vertices = np.asarray(as_numbers(vertices, "vertices"), float)
    faces = np.asarray(as_numbers(faces, "faces"))
    if vertices.shape[1:] not in [(2,), (3,)] or faces.shape[1:] != (3,) or not len(faces):
        raise InputError(
            "vertices must have shape (n, 3) or (n, 2), and faces (triangles, 3), but they have "
            f"{vertices.shape} and {faces.shape}."
        )
    if (is_bad := ~np.isin(faces, np.arange(len(vertices))).all(axis=1)).any():
        face = is_bad.argmax()
        raise InputError(
            f"Face {face} is {faces[face].tolist()}, but the vertices are numbered from 0 to "
            f"{len(vertices) - 1}."
        )
    if len(unused := np.setdiff1d(np.arange(len(vertices)), faces)):
        raise InputError(f"Vertex {unused[0]} is in no face, so it is off the surface. Remove it.")
    return np.pad(vertices, ((0, 0), (0, 3 - vertices.shape[1]))), faces.astype(int)


def _cotangent_laplacian(vertices: np.ndarray, faces: np.ndarray) -> tuple[Any, np.ndarray]:
    """The stiffness matrix of linear elements, and a third of the area around each vertex."""
    sides = vertices[np.roll(faces, 1, axis=1)] - vertices[np.roll(faces, -1, axis=1)]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) / 2
    if (is_bad := areas <= 1e-14 * np.sum(sides**2, axis=(1, 2))).any():
        face = is_bad.argmax()
        raise InputError(f"Face {face} has no area. Remove it, or merge its vertices.")
    stiffness = sides @ sides.mT / (4 * areas[:, None, None])
    places = np.repeat(faces, 3, axis=1).ravel(), np.tile(faces, 3).ravel()
    masses = np.bincount(faces.ravel(), np.repeat(areas / 3, 3))
    return scipy.sparse.csr_array((stiffness.ravel(), places)), masses


def surface(
    vertices: Any, faces: Any, nu: Any, lengthscale: Any = 1.0, *, terms: int | None = None
) -> Kernel:
    """The Matérn kernel between the vertices of a triangle mesh, which are given by index.

    It is Σ w(μ) ψ(x) ψ(y) over the lowest `terms` eigenpairs of the cotangent Laplacian, with w as
    for `sphere` with d = 2, scaled so that the variance averages 1 over the area. `vertices` is
    `(n, 3)` or `(n, 2)`, in the units of the lengthscale, and `faces` is `(triangles, 3)`. By
    default a mesh of up to 3,000 vertices keeps all its eigenpairs, and a larger one 500.

    >>> corners = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> jk.manifolds.surface(corners, [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]], 1.5)
    surface(nu=1.5, lengthscale=1, terms=4)
    """
    order, scale = stored_order(nu), positive_number(lengthscale, "lengthscale")
    terms = checked_terms(terms)
    laplacian, masses = _cotangent_laplacian(*_checked_mesh(vertices, faces))
    if terms is None and len(masses) > _MOST_VERTICES_IN_FULL:
        terms = _TERMS_OTHERWISE
    values, vectors = lowest_eigenpairs(laplacian, masses, terms)
    return Surface(values, vectors, order, scale, len(values.raw), 2)
