"""String and graph kernels beside GraKeL and scikit-learn: `python -m bench.spaces`.

Each contestant runs in its own process, from Python objects to a float64 Gram matrix: once cold,
which includes compilation, and then warm. Imports are not timed. Set JAXKERN_DATA to use the splice
sequences; without it, random DNA of the same size stands in.
"""

import importlib.util
import json
import os
import pathlib
import subprocess
import sys
import time

import numpy as np

GRAPHS = 4000
ELEMENTS = {"C": 0.70, "N": 0.12, "O": 0.12, "S": 0.02, "F": 0.02, "Cl": 0.015, "Br": 0.005}
PEERS = {"weisfeiler_lehman(3)": "grakel", "shortest_path()": "grakel", "spectrum(5)": "sklearn"}
WARM_RUNS = {"jaxkern": 3, "sklearn": 3, "grakel": 1}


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
    if folder := os.environ.get("JAXKERN_DATA"):
        lines = (pathlib.Path(folder) / "strings/splice.csv").read_text().split()[1:]
        return [line.split(",")[1] for line in lines]
    return list(map("".join, np.random.default_rng(0).choice(list("ACGT"), (3190, 60))))


def with_jaxkern(task):
    import jax

    import jaxkern as jk

    jax.config.update("jax_enable_x64", True)
    space, make = {
        "weisfeiler_lehman(3)": (jk.graphs, lambda: jk.graphs.weisfeiler_lehman(3)),
        "shortest_path()": (jk.graphs, jk.graphs.shortest_path),
        "spectrum(5)": (jk.strings, lambda: jk.strings.spectrum(5)),
    }[task]
    return lambda items: np.asarray(jk.gram(make(), space.encode(items)))


def with_grakel(task):
    import grakel

    def gram(graphs):
        converted = grakel.graph_from_networkx(graphs, node_labels_tag="label")
        if task == "shortest_path()":
            return grakel.ShortestPath().fit_transform(converted)
        return grakel.WeisfeilerLehman(n_iter=3).fit_transform(converted)

    return gram


def with_sklearn(task):
    from sklearn.feature_extraction.text import CountVectorizer

    def gram(texts):
        counter = CountVectorizer(analyzer="char", ngram_range=(5, 5), lowercase=False, dtype=float)
        counts = counter.fit_transform(texts)
        return (counts @ counts.T).toarray()

    return gram


def measure(task, contestant):
    items = sequences() if task == "spectrum(5)" else molecules()
    gram = {"jaxkern": with_jaxkern, "grakel": with_grakel, "sklearn": with_sklearn}[contestant](
        task
    )
    seconds = []
    for _ in range(1 + WARM_RUNS[contestant]):
        start = time.perf_counter()
        matrix = gram(items)
        seconds.append(time.perf_counter() - start)
        if seconds[-1] > 10:  # A peer this slow has nothing to compile.
            break
    # Whole numbers throughout, so that equal matrices give exactly equal products.
    probe = np.random.default_rng(1).integers(1, 100, len(matrix))
    fingerprint = (np.asarray(matrix, float) @ probe).tolist()
    return {"cold": seconds[0], "warm": min(seconds[1:] or seconds), "fingerprint": fingerprint}


def in_own_process(task, contestant):
    command = [sys.executable, "-m", "bench.spaces", task, contestant]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    print("| kernel | contestant | cold, s | warm, s | cold less warm, s | slower, cold | warm |")
    print("|---|---|---|---|---|---|---|")
    for task, peer in PEERS.items():
        results = {"jaxkern": in_own_process(task, "jaxkern")}
        if importlib.util.find_spec(peer):
            results[peer] = in_own_process(task, peer)
        ours = results["jaxkern"]
        for name, result in results.items():
            np.testing.assert_array_equal(result["fingerprint"], ours["fingerprint"], name)
            cold, warm = result["cold"], result["warm"]
            print(
                f"| {task} | {name} | {cold:.2f} | {warm:.2f} | {cold - warm:.2f} "
                f"| {cold / ours['cold']:.1f}× | {warm / ours['warm']:.1f}× |",
                flush=True,
            )
        if peer not in results:
            print(f"| {task} | {peer} | not installed | | | | |")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main()
