"""Fill in a signal on a graph from its values at a few nodes.

    python examples/graph_signal.py [edges.txt values.txt]

The files hold a pair of node numbers on each line, and the value at each node. Without them, the
graph is a floor plan whose wall the signal does not cross.
"""

import sys

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np

import jaxkern as jk

rng = np.random.default_rng(0)
if len(sys.argv) > 2:
    signal = np.loadtxt(sys.argv[2])
    graph = nx.empty_graph(len(signal))
    graph.add_edges_from(np.loadtxt(sys.argv[1], int).tolist())
    places = nx.spring_layout(graph, seed=0)
else:
    graph = nx.grid_2d_graph(17, 12)
    graph.remove_nodes_from((8, y) for y in range(9))
    steps = nx.shortest_path_length(graph, (7, 0))
    signal = np.cos([steps[node] / 6 for node in graph]) + 0.05 * rng.normal(size=len(graph))
    places = {node: node for node in graph}

nodes = np.arange(len(graph))  # A node is given by its position in list(graph).
is_seen = rng.random(len(graph)) < 0.2
seen = signal[is_seen]
model = jk.learn(
    seen.var() * jk.graphs.matern(graph, 2.0, 3.0), nodes[is_seen], seen, mean=seen.mean()
)
filled = np.asarray(model.predict(nodes))
print(model.kernel)
print(f"RMSE at the other nodes: {np.sqrt(np.mean((filled - signal)[~is_seen] ** 2)):.3f}")

figure, axes = plt.subplots(1, 3, figsize=(10, 2.9), layout="constrained")
panels = {"signal": (signal, 45), "seen": (signal, 45 * is_seen), "filled in": (filled, 45)}
colours = {"cmap": "coolwarm", "vmin": signal.min(), "vmax": signal.max(), "edge_color": "0.8"}
for ax, (title, (values, sizes)) in zip(axes, panels.items(), strict=True):
    nx.draw(graph, places, ax, node_color=values, node_size=sizes, **colours)
    ax.set_title(title)
figure.savefig("graph_signal.png", dpi=120)
