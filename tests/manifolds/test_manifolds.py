"""Kernels on manifolds against their defining sums, computed with SciPy."""

import itertools

import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from scipy.special import eval_gegenbauer

import jaxkern as jk
from jaxkern.manifolds import from_degrees, rotations, spd, sphere, surface, torus


def weight(eigenvalue, nu, lengthscale, d):
    if nu == np.inf:
        return np.exp(-(lengthscale**2) * eigenvalue / 2)
    return (2 * nu / lengthscale**2 + eigenvalue) ** (-nu - d / 2)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def gegenbauer_sum(cosines, d, nu, lengthscale, terms):
    n = np.arange(terms)
    factors = weight(n * (n + d - 1), nu, lengthscale, d) * (2 * n + d - 1)
    total = lambda s: eval_gegenbauer(n, (d - 1) / 2, np.clip(s, -1, 1)[..., None]) @ factors
    return total(cosines) / total(np.array(1.0))


@pytest.mark.parametrize(
    ("d", "nu", "points"), [(2, 1.5, 8), (3, np.inf, 8), (2, 0.5, 50), (3, 2.5, 50), (20, 0.5, 50)]
)
def test_sphere(d, nu, points, rng):
    """With 50 points the values come from the table."""
    X = unit(rng.normal(size=(points, d + 1)))
    X[1:4] = unit(np.array([-X[0], X[0] + 1e-3, X[0] + 1e-6]))
    found = jk.gram(sphere(nu, 0.3, terms=60), X)
    np.testing.assert_allclose(found, gegenbauer_sum(X @ X.T, d, nu, 0.3, 60), atol=1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 5e-6)])
def test_the_default_series_at_all_distances(dtype, tolerance):
    angles = np.tile(np.append(0, np.geomspace(1e-4, np.pi, 19)), 10)
    X = np.stack([np.sin(angles), 0 * angles, np.cos(angles)], axis=1)
    found = jk.gram(sphere(1.5, 0.05), X.astype(dtype))[0, :20]
    np.testing.assert_allclose(found, gegenbauer_sum(X[:20, 2], 2, 1.5, 0.05, 2048), atol=tolerance)


def test_derivatives_where_the_points_meet():
    k, n, pole = sphere(2.5, 0.7, terms=40), np.arange(40), np.array([0.0, 0.0, 1.0])
    shares = weight(n * (n + 1), 2.5, 0.7, 2) * (2 * n + 1)
    curvature = shares @ (n * (n + 1) / 2) / shares.sum()
    found = jax.jit(jax.jacfwd(jax.grad(k), 1))(pole, pole)
    np.testing.assert_allclose(found, curvature * np.diag([1, 1, 0]), atol=1e-10)


def test_the_heat_kernel_on_a_torus_is_a_periodised_gaussian(rng):
    X, scales = rng.uniform(-7, 7, (8, 2)), np.array([0.4, 2.0])
    images = (X[:, None] - X[None])[..., None] + 2 * np.pi * np.arange(-9, 10)
    expected = np.exp(-0.5 * (images / scales[:, None]) ** 2).sum(axis=-1).prod(axis=-1)
    np.testing.assert_allclose(
        jk.gram(torus(np.inf, scales), X), expected / expected[0, 0], atol=1e-12
    )


@pytest.mark.parametrize(
    ("d", "nu", "lengthscale"), [(1, 0.5, 1.0), (2, 0.5, 0.05), (2, 0.5, 30.0), (3, 12.0, 0.6)]
)
def test_matern_on_a_torus_is_the_lattice_sum(d, nu, lengthscale, rng):
    X, lattice = rng.uniform(-4, 4, (6, d)), np.array([*itertools.product(range(-9, 10), repeat=d)])
    weights = weight(np.sum(lattice**2, axis=1), nu, lengthscale, d)
    expected = np.cos((X[:, None] - X[None]) @ lattice.T) @ weights / weights.sum()
    np.testing.assert_allclose(jk.gram(torus(nu, lengthscale, terms=10), X), expected, atol=1e-9)


def test_the_circle_is_both_a_sphere_and_a_torus():
    angles = np.array([0.0, 0.01, 2.0, np.pi])
    on_sphere = jk.gram(sphere(1.5), np.stack([np.cos(angles), np.sin(angles)], axis=1))
    np.testing.assert_allclose(on_sphere, jk.gram(torus(1.5), angles), atol=1e-11)


def test_rotations_give_the_character_sum(rng):
    R, n = Rotation.from_quat(rng.normal(size=(30, 4))), np.arange(30)
    angles = np.array([(R[i].inv() * R).magnitude() for i in range(30)])
    characters = 2 * np.cumsum(np.cos(angles[..., None] * n), axis=-1) - 1
    expected = characters @ (weight(n * (n + 1), 1.5, 0.6, 3) * (2 * n + 1))
    found = jk.gram(rotations(1.5, 0.6, terms=30), R.as_matrix())
    np.testing.assert_allclose(found, expected / expected[0, 0], atol=1e-11)


def test_a_refined_icosphere_converges_to_the_sphere():
    corners = [(0, a, b * (1 + 5**0.5) / 2) for a in (-1, 1) for b in (-1, 1)]
    vertices = unit(np.concatenate([np.roll(corners, shift, axis=1) for shift in range(3)]))
    faces, errors = ConvexHull(vertices).simplices, []
    expected = gegenbauer_sum(vertices @ vertices.T, 2, 2.5, 0.8, 6)
    for _ in range(4):
        edges = np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
        vertices = np.concatenate([vertices, unit(vertices[edges].sum(axis=1))])
        faces = ConvexHull(vertices).simplices
        found = jk.gram(surface(vertices, faces, 2.5, 0.8, terms=36), np.arange(12))
        errors.append(np.abs(found - expected).max())
    assert errors[-1] < 5e-3 and (np.diff(np.log(errors[1:])) < -np.log(3)).all()


def test_spd(rng):
    roots = rng.normal(size=(5, 3, 3))
    X = roots @ roots.mT
    logs = np.array([scipy.linalg.logm(x) for x in X])
    expected = np.exp(-np.sum((logs[:, None] - logs[None]) ** 2, axis=(2, 3)) / 18)
    np.testing.assert_allclose(jk.gram(spd(3.0), X), expected, atol=1e-10)
    # At the identity all eigenvalues are equal, and the derivative of log is the identity.
    slope = jax.jit(jax.grad(spd(3.0)))(np.eye(3), X[0])
    np.testing.assert_allclose(slope, np.exp(-np.sum(logs[0] ** 2) / 18) * logs[0] / 9, atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jk.gram(sphere(1.5, terms=1), [[0, 1], [0, 1.01]]), "Row 1 .* unit vector"),
        (lambda: jk.diagonal(rotations(1.5), [np.eye(3), -np.eye(3)]), "Row 1 .* determinant"),
        (lambda: jk.diagonal(rotations(1.5), [np.eye(3), 2 * np.eye(3)]), "Row 1 .* orthogonal"),
        (lambda: jk.diagonal(spd(), [np.eye(2), np.ones((2, 2))]), "Row 1 .* positive definite"),
        (lambda: jk.diagonal(spd(), [np.eye(2), np.tri(2)]), "Row 1 .* symmetric"),
        (lambda: jk.gram(spd(), np.eye(2)), "square matrix"),
        (lambda: surface(np.eye(3), [[1, 2, 3]], 1.5), "from 0 to 2"),
        (lambda: surface(np.eye(4, 3), [[0, 1, 2]], 1.5), "Vertex 3"),
        (lambda: surface(np.ones((3, 3)), [[0, 1, 2]], 1.5), "no area"),
        (lambda: from_degrees(120, 45), "latitude, longitude"),
        (lambda: from_degrees([1, 2], [1, 2, 3]), "shape"),
        (lambda: sphere(0.0), "nu must be positive"),
        (lambda: torus(1.5, terms=0), "terms"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()
