"""Classify molecules, given as labelled graphs, with the Weisfeiler-Lehman kernel.

    python examples/molecules.py [folder]

The folder holds a data set in the TU format, such as MUTAG. Without one, the molecules are rings
with random side groups, and those with a nitro group are the active ones.
"""

import pathlib
import sys

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np

import jaxkern as jk


def read(folder):
    table = lambda name: np.loadtxt(next(folder.glob(f"*_{name}.txt")), int, delimiter=",")
    everything, owners, labels = nx.Graph(), table("graph_indicator"), table("graph_labels")
    everything.add_nodes_from(enumerate({"label": atom} for atom in table("node_labels")))
    everything.add_edges_from(table("A") - 1)
    return [everything.subgraph(np.flatnonzero(owners == i)) for i in np.unique(owners)], labels


def invent(count):
    rng, graphs, labels = np.random.default_rng(0), [], []
    carbon, nitrogen, oxygen = range(3)
    groups = [(nitrogen, oxygen, oxygen), (carbon, oxygen, oxygen), (nitrogen, carbon), (oxygen,)]
    for _ in range(count):
        graph, chosen = nx.cycle_graph(rng.integers(5, 8)), rng.integers(len(groups), size=2)
        nx.set_node_attributes(graph, carbon, "label")
        for site, group in zip(rng.permutation(len(graph)).tolist(), chosen, strict=False):
            centre = len(graph)
            for node, atom in enumerate(groups[group], centre):
                graph.add_node(node, label=atom)
                graph.add_edge(node, site if node == centre else centre)
        graphs.append(graph)
        labels.append("active" if 0 in chosen else "inactive")
    return graphs, np.array(labels)


graphs, labels = read(pathlib.Path(sys.argv[1])) if len(sys.argv) > 1 else invent(60)
X, is_test = jk.graphs.encode(graphs), np.arange(len(graphs)) % 5 == 0
k = jk.graphs.weisfeiler_lehman(3)
classifier = jk.classify(k, X[~is_test], labels[~is_test], penalty=jk.bounded(0.5, 0.05, 10.0))
predicted = classifier.predict(X[is_test])
print(classifier.model.kernel)
print(f"test accuracy: {np.mean(predicted == labels[is_test]):.3f}")

figure, axes = plt.subplots(2, 4, figsize=(9, 4.6), layout="constrained")
for ax, row, guess in zip(axes.flat, np.flatnonzero(is_test), predicted, strict=False):
    colours = [f"C{(7, 0, 3, 2, 4, 8, 5)[atom % 7]}" for _, atom in graphs[row].nodes(data="label")]
    nx.draw_kamada_kawai(graphs[row], ax=ax, node_color=colours, node_size=60)
    ax.set_title(f"{labels[row]}, predicted {guess}", fontsize=10)
figure.savefig("molecules.png", dpi=120)
