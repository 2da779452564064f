"""Accuracy on real strings, graphs and stations: `python -m bench.spaces_accuracy [name ...]`.

The names are mutag, splice, stations and truncation. All but the last need JAXKERN_DATA.
"""

import os
import pathlib
import sys

import jax
import numpy as np
import scipy.sparse

import jaxkern as jk


def data(name):
    return pathlib.Path(os.environ["JAXKERN_DATA"]) / name


def compare(make, X, labels, is_test, masked=False):
    """Correct test rows with fixed and with learned weights, and what learning gained."""
    # Test rows of weight 0 are absent too, and leave every fold with the same compiled programs.
    train, known = (X, labels) if masked else (X[~is_test], labels[~is_test])
    options = {"weights": ~is_test} if masked else {}
    both = [jk.classify(make(hold), train, known, **options) for hold in (jk.fixed, lambda k: k)]
    correct = [np.sum((c.predict(X) == labels)[is_test]) for c in both]
    return *correct, float(both[0].model.history.min() - both[1].model.history.min())


def mutag():
    read = lambda name: np.loadtxt(data(f"graphs/MUTAG/MUTAG_{name}.txt"), int, delimiter=",")
    owners, atoms, edges = read("graph_indicator") - 1, read("node_labels"), read("A") - 1
    union = scipy.sparse.csr_array((np.ones(len(edges)), tuple(edges.T)))
    labels = read("graph_labels")
    rows = np.arange(len(labels))
    X = jk.graphs.encode((union[owners == i][:, owners == i], atoms[owners == i]) for i in rows)
    make = lambda hold: hold(jk.graphs.weisfeiler_lehman(3))
    fixed, learned, gains = np.array(
        [compare(make, X, labels, rows % 10 == i, masked=True) for i in range(10)]
    ).T
    print(
        f"MUTAG: fixed weights {fixed.sum() / len(rows):.4f}, learned "
        f"{learned.sum() / len(rows):.4f}; the objective fell by {gains.min():.1f} or more"
    )


def splice():
    labels, texts = np.loadtxt(data("strings/splice.csv"), str, delimiter=",", skiprows=1).T
    is_test = np.arange(len(labels)) % 5 == 0
    make = lambda hold: jk.normalize(hold(jk.strings.weighted_degree(10)))
    fixed, learned, gain = compare(make, jk.strings.encode(texts), labels, is_test)
    print(
        f"splice: fixed weights {fixed / is_test.sum():.4f}, learned "
        f"{learned / is_test.sum():.4f}; the objective fell by {gain:.1f}"
    )


def stations():
    table = np.loadtxt(data("sphere/ghcn_2019.csv.gz"), delimiter=",", skiprows=1)
    is_test = np.arange(len(table)) % 5 == 0
    test, rest = table[is_test], table[~is_test]
    train = rest[len(rest) * np.arange(2500) // 2500]
    place = lambda rows: jk.manifolds.from_degrees(rows[:, 0], rows[:, 1])
    for nu in 1.5, 0.5:
        y = train[:, 2]
        model = jk.learn(y.var() * jk.manifolds.sphere(nu, 0.5), place(train), y, mean=y.mean())
        error = np.sqrt(np.mean((model.predict(place(test)) - test[:, 2]) ** 2))
        print(f"stations: RMSE {error:.4f} with {model.kernel}, {len(model.history)} steps")


def truncation():
    """The share of the whole variance that lies in the degrees left out by default."""
    n = np.arange(2.0**22)
    for nu in 0.5, 1.5, 2.5:
        terms, shares = jk.manifolds.sphere(nu).terms, []
        for scale in 1.0, 0.1, 0.01:
            weights = lambda mu, d: (2 * nu / scale**2 + mu) ** (-nu - d / 2)  # noqa: B023
            on_sphere = (2 * n + 1) * weights(n * (n + 1), 2)
            on_rotations = (2 * n + 1) ** 2 * weights(n * (n + 1), 3)
            on_circle = np.minimum(n + 1, 2) * weights(n**2, 1)
            # Summing over one angle of a torus leaves, far out, the spectrum of a circle.
            cuts = (
                (on_sphere, terms, 1),
                (on_rotations, terms, 1),
                (on_circle, 2048, 1),
                (on_circle, 256, 2),
            )
            shares.append([d * parts[cut:].sum() / parts.sum() for parts, cut, d in cuts])
        names = "sphere", "rotations", "circle", "torus of two angles"
        for name, row in zip(names, np.transpose(shares), strict=True):
            print(f"{name}, nu = {nu}, lengthscales 1, 0.1, 0.01:", *(f"{s:.0e}" for s in row))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jobs = {job.__name__: job for job in (mutag, splice, stations, truncation)}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
