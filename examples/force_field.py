"""Learn the forces in ethanol as the gradient of an energy that has the molecule's symmetries.

    python examples/force_field.py [training table] [test table]

A table has a header, and for each frame an energy, 27 coordinates in Å and 27 forces in eV/Å. The
atoms are C, C, O, two H on the first C, three H on the second, and the H of the O. The first 200
frames of each are used. Without tables, the molecule is a model of springs. The method is that of
Chmiela, Sauceda, Müller and Tkatchenko (2018).
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

FIRST, SECOND = np.triu_indices(9, 1)
# Three hydrogens turn. To swap two of them is to mirror the molecule, which swaps the other pair.
ORDERS = [[0, 1, 2, 3, 4, *np.roll([5, 6, 7], turn), 8] for turn in range(3)]
ORDERS += [[0, 1, 2, 4, 3, *np.roll([5, 7, 6], turn), 8] for turn in range(3)]


def inverse_distances(atoms):
    return 1 / jnp.linalg.norm(atoms[FIRST] - atoms[SECOND], axis=1)


def force(energy, atoms):
    return -jax.grad(energy)(atoms)


def read(path):
    table = np.loadtxt(path, delimiter=",", skiprows=1, max_rows=200)
    return table[:, 1:28].reshape(-1, 9, 3), table[:, 28:]


def invent(seed, frames=20):
    rest = np.random.default_rng(0).normal(size=(9, 3))
    atoms = rest + 0.03 * np.random.default_rng(seed).normal(size=(frames, 9, 3))
    springs = lambda atoms: jnp.sum((1 / inverse_distances(atoms) - 2) ** 2) / 10
    return atoms, jax.vmap(lambda frame: force(springs, frame).ravel())(atoms)


(X, forces), (X_test, truth) = map(read, sys.argv[1:]) if sys.argv[1:] else map(invent, (1, 2))
symmetries = [lambda atoms, order=order: atoms[np.array(order)] for order in ORDERS]
k = jk.invariant(jk.warp(jk.matern(2.5, 10.0), inverse_distances), symmetries)
energy = jk.ridge(k, jk.at(X, force), forces.ravel(), 1e-10)

found, truth = energy.predict(jk.at(X_test, force)), truth.ravel()
error = 1000 * np.mean(np.abs(found - truth))
print(f"mean absolute error of the forces, from {len(X)} frames: {error:.1f} meV/Å")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
left.axline((0, 0), slope=1, color="black", linewidth=0.5)
left.plot(truth, found, ".", markersize=2)
left.set(xlabel="true force (eV/Å)", ylabel="predicted force (eV/Å)")
by_atom = 1000 * np.abs(found - truth).reshape(-1, 9, 3).mean(axis=(0, 2))
right.bar(range(9), by_atom, tick_label=list("CCOHHHHHH"))
right.set_ylabel("mean absolute error (meV/Å)")
figure.savefig("force_field.png", dpi=120)
