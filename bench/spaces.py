"""String and graph kernels, from Python objects to a float64 Gram matrix.

The graph kernels are timed cold, compilation included, and `spectrum` once compiled. Without the
data sets, random DNA of the same size stands in for the splice sequences.
"""

import numpy as np

from bench.harness import DATA, compare, jax_in_float64, timed

GRAPHS = 4000
ELEMENTS = {"C": 0.70, "N": 0.12, "O": 0.12, "S": 0.02, "F": 0.02, "Cl": 0.015, "Br": 0.005}


def molecules():
    """Random trees of 10 to 50 atoms and valence up to 4, with up to three rings closed."""
    import networkx as nx

    rng, graphs = np.random.default_rng(0), []
    for size in rng.integers(10, 51, GRAPHS).tolist():
        graph = nx.Graph()
        atoms = rng.choice(list(ELEMENTS), size, p=list(ELEMENTS.values())).tolist()
        graph.add_nodes_from((node, {"label": atom}) for node, atom in enumerate(atoms))
        for node in range(1, size):
            free = [other for other in range(max(0, node - 5), node) if graph.degree[other] < 4]
            graph.add_edge(node, free[rng.integers(len(free))])
        for node in rng.integers(5, size, rng.integers(4)).tolist():
            graph.add_edge(node, node - 5)
        graphs.append(graph)
    return graphs


def sequences():
    if DATA.is_dir():
        lines = (DATA / "strings/splice.csv").read_text().split()[1:]
        return [line.split(",")[1] for line in lines]
    return list(map("".join, np.random.default_rng(0).choice(list("ACGT"), (3190, 60))))


def measure(task, gram):
    items, repeats = (sequences(), 3) if task == "spectrum(5)" else (molecules(), 0)
    result = timed(lambda: gram(items), repeats)
    # Whole numbers throughout, so that equal matrices give exactly equal products.
    probe = np.random.default_rng(1).integers(1, 100, len(items))
    result.value = result.value.astype(float) @ probe
    return result


def jaxkern(task):
    jax_in_float64()
    import jaxkern as jk

    space, make = {
        "weisfeiler_lehman(3)": (jk.graphs, lambda: jk.graphs.weisfeiler_lehman(3)),
        "shortest_path()": (jk.graphs, jk.graphs.shortest_path),
        "spectrum(5)": (jk.strings, lambda: jk.strings.spectrum(5)),
    }[task]
    return measure(task, lambda items: jk.gram(make(), space.encode(items)))


def grakel(task):
    from grakel import ShortestPath, WeisfeilerLehman, graph_from_networkx

    k = ShortestPath() if task == "shortest_path()" else WeisfeilerLehman(n_iter=3)
    convert = lambda graphs: graph_from_networkx(graphs, node_labels_tag="label")
    return measure(task, lambda graphs: k.fit_transform(convert(graphs)))


def sklearn(task):
    from sklearn.feature_extraction.text import CountVectorizer

    def gram(texts):
        counter = CountVectorizer(analyzer="char", ngram_range=(5, 5), lowercase=False, dtype=float)
        counts = counter.fit_transform(texts)
        return (counts @ counts.T).toarray()

    return measure(task, gram)


def run(large, rate):
    peers = {"weisfeiler_lehman(3)": grakel, "shortest_path()": grakel, "spectrum(5)": sklearn}
    for task, peer in peers.items():
        compare(task, {"jaxkern": jaxkern, peer.__name__: peer}, task, tolerance=0)
