"""Graph kernels against brute-force counts, GraKeL's values and SciPy."""

from collections import Counter

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import jaxkern as jk
from jaxkern.graphs import diffusion, encode, random_walk, shortest_path, weisfeiler_lehman
from jaxkern.graphs._reading import label_words
from tests.truth import inner_products


def subtrees(graph, depth=2):
    labels = dict(graph.nodes(data="label"))
    counts = Counter(labels.values())
    for _ in range(depth):
        labels = {v: (labels[v], tuple(sorted(labels[u] for u in graph[v]))) for v in graph}
        counts.update(labels.values())
    return counts


def paths(graph):
    labels = dict(graph.nodes(data="label"))
    return Counter(
        (labels[u], labels[v], distance)
        for u, distances in nx.all_pairs_shortest_path_length(graph)
        for v, distance in distances.items()
        if u != v
    )


def walks(graph, steps=3, decay=0.3):
    labels, found, weights = dict(graph.nodes(data="label")), [(v,) for v in graph], Counter()
    for step in range(steps + 1):
        for walk in found:
            weights[tuple(labels[v] for v in walk)] += decay ** (step / 2)
        found = [(*walk, v) for walk in found for v in graph[walk[-1]]]
    return weights


def random_graphs(rng, sizes):
    graphs = [
        nx.gnm_random_graph(n, rng.integers(n, 2 * n + 1) - n // 2, n) for n in map(int, sizes)
    ]
    for graph in graphs:
        nx.set_node_attributes(graph, {v: "CNO"[rng.integers(3)] for v in graph}, "label")
        graph.add_edges_from((v, v) for v in list(graph)[4:5])
    return graphs


@pytest.mark.halved
@pytest.mark.parametrize(
    ("make", "features"),
    [
        (lambda: weisfeiler_lehman(2), subtrees),
        (shortest_path, paths),
        (lambda: random_walk(0.3, steps=3), walks),
    ],
)
def test_sets_encoded_apart_give_the_brute_force_count(make, features, rng):
    left = random_graphs(rng, [0, 1, *rng.integers(2, 12, 50), 600, 0, 3])
    right = [*random_graphs(rng, rng.integers(0, 12, 10)), *left[-20:]]
    found = jk.gram(make(), encode(left), encode(right))
    np.testing.assert_allclose(found, inner_products(features, left, right), rtol=1e-12)


@pytest.mark.parametrize(
    ("k", "features"), [(weisfeiler_lehman(2), subtrees), (shortest_path(), paths)]
)
def test_counts_on_the_host_give_the_brute_force_count(k, features, rng):
    graphs = random_graphs(rng, [0, 1, *rng.integers(2, 30, 300), 63, 64, 0, 65, 64, 400, 0, 3])
    for some in graphs, graphs[:1], graphs[:2]:
        X = k.prepare_points(encode(some), is_reused=False)
        assert X.tables
        np.testing.assert_array_equal(jk.gram(k, X), inner_products(features, some, some))


@pytest.mark.parametrize("k", [jk.fixed(weisfeiler_lehman(1)), shortest_path()])
def test_no_table_is_built_into_a_compiled_program(k, rng):
    X = encode(random_graphs(rng, [3] * 200))
    assert "while" in str(jax.make_jaxpr(lambda: jk.gram(k, X))())


@pytest.mark.slow
def test_conjugate_gradients_on_graphs_in_float32(rng, x64_off):
    graphs, y = random_graphs(rng, rng.integers(2, 12, 40)), rng.normal(size=40)
    K = inner_products(subtrees, graphs, graphs)
    solver = jk.solvers.ConjugateGradient()
    model = jk.ridge(weisfeiler_lehman(2), encode(graphs), y, 5.0, solver=solver)
    expected = K @ np.linalg.solve(K + 5 * np.eye(40), y)
    np.testing.assert_allclose(model.predict(encode(graphs[:9])), expected[:9], atol=5e-3)


def test_an_entry_stored_twice_is_one_edge():
    twice = scipy.sparse.csr_array(([1.0, 1, 2], [1, 1, 0], [0, 2, 3]))
    jax.tree.map(np.testing.assert_array_equal, encode([twice]), encode([[[0, 1], [1, 0]]]))


def test_distances_found_in_several_steps_add_up(rng, monkeypatch):
    graphs = random_graphs(rng, [30, 200])
    whole = encode(graphs)
    monkeypatch.setattr("jaxkern.graphs._distances._DISTANCES_AT_ONCE", 1000)
    np.testing.assert_array_equal(encode(graphs).paths.values, whole.paths.values)


def test_a_graph_too_large_for_its_distances_serves_the_other_kernels():
    n = 30_000
    X = encode(
        [nx.cycle_graph(3), scipy.sparse.eye_array(n, k=1) + scipy.sparse.eye_array(n, k=-1)]
    )
    assert jk.diagonal(weisfeiler_lehman(1), X).tolist() == [18, n**2 + (n - 2) ** 2 + 4]
    with pytest.raises(jk.InputError, match=r"Row 1 .* 30,000 nodes"):
        jk.diagonal(shortest_path(), X)


def test_every_form_of_a_graph_is_the_same_point():
    graph = nx.path_graph("xyz")
    nx.set_node_attributes(graph, {"x": 6, "y": 6, "z": 8}, "atom")
    A = nx.to_numpy_array(graph)
    forms = [
        (A, [6, 6, 8]),
        (A.astype(bool).tolist(), np.array([6.0, 6.0, 8.0])),
        (scipy.sparse.coo_matrix(2.5 * A), jax.numpy.array([6, 6, 8])),
        (graph, {"z": 8, "x": 6, "y": 6}),
    ]
    for form in forms:
        jax.tree.map(np.testing.assert_array_equal, encode([form]), encode([graph], label="atom"))
    jax.tree.map(np.testing.assert_array_equal, encode([A]), encode([graph]))


def test_labels_have_a_fixed_hash():
    assert label_words("C").tobytes().hex() == "9ac8c462c75c0ab3"
    assert len({label_words(label).tobytes() for label in [1, "1", 1.5, None, (1,), 2**70]}) == 6


def test_mutag(data, x64_off):
    read = lambda name: np.loadtxt(data / f"graphs/MUTAG/MUTAG_{name}.txt", int, delimiter=",")
    owners, labels, edges = read("graph_indicator"), read("node_labels"), read("A") - 1
    union = scipy.sparse.csr_array((np.ones(len(edges)), tuple(edges.T)))
    X = encode((union[owners == i][:, owners == i], labels[owners == i]) for i in range(1, 189))
    for k, expected in [
        (weisfeiler_lehman(3), [374, 210, 145, 69754, 9991994]),
        (shortest_path(), [6660, 2950, 1558, 1555976, 202174524]),
    ]:
        K = np.asarray(jk.gram(k, X), float)
        assert [K[0, 0], K[0, 1], K[1, 2], K.trace(), K.sum()] == expected


def test_kernels_between_nodes():
    graph = nx.karate_club_graph()  # Its edges have weights.
    graph.add_node("alone")
    L, nodes = nx.laplacian_matrix(graph).toarray(), np.arange(35)
    found = jk.gram(diffusion(graph, 0.3), nodes)
    np.testing.assert_allclose(found, scipy.linalg.expm(-0.3 * L), atol=1e-12)
    power = scipy.linalg.fractional_matrix_power(3 / 2.0**2 * np.eye(35) + L, -1.5)
    found = jk.gram(jk.graphs.matern(nx.to_scipy_sparse_array(graph), 1.5, 2.0), nodes)
    np.testing.assert_allclose(found, power / power.diagonal().mean(), atol=1e-11)


def test_few_terms_on_a_large_disconnected_graph(monkeypatch):
    monkeypatch.setattr("jaxkern._spectra.eigenpairs._ALWAYS_DENSE", 10)
    graph = nx.disjoint_union_all([nx.path_graph(131), nx.path_graph(70), nx.empty_graph(4)])
    values, vectors = np.linalg.eigh(nx.laplacian_matrix(graph).toarray())
    expected = vectors[:, :15] / (2 / 9**2 + values[:15]) @ vectors[:, :15].T
    found = jk.gram(jk.graphs.matern(graph, 1.0, 9.0, terms=15), np.arange(205))
    np.testing.assert_allclose(found, expected / expected.diagonal().mean(), atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: encode([nx.DiGraph([(0, 1), (1, 0)])]), "Graph 0 is directed"),
        (lambda: encode([np.eye(2), np.eye(2, k=1)]), "Graph 1 .* directed"),
        (lambda: diffusion(scipy.sparse.eye_array(3, k=1)), "directed"),
        (lambda: diffusion([[1, -1], [-1, 1]]), "Laplacian"),
        (lambda: diffusion(nx.Graph()), "no nodes"),
        (lambda: encode(nx.path_graph(3)), r"\[graph\]"),
        (lambda: encode([np.ones((2, 3))]), "square"),
        (lambda: encode([(np.eye(2), "CCO")]), "2 nodes, but 3 labels"),
        (lambda: encode([(np.eye(2), [1, np.nan])]), "finite number"),
        (lambda: encode([nx.path_graph(2)], label="atom"), "no attribute 'atom'"),
        (lambda: jk.gram(shortest_path(), [nx.path_graph(2)]), "graphs.encode"),
        (lambda: jk.gram(shortest_path(), jk.strings.encode(["a"])), "graphs.encode"),
        (lambda: jk.gram(diffusion(np.ones((2, 2))), [0, 2]), "Row 1 .* from 0 to 1"),
        (lambda: jk.gram(diffusion(np.ones((2, 2))), [0, -1]), "Row 1 .* from 0 to 1"),
        (lambda: diffusion(np.ones((2, 2)))(0.5, 1), "node index"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()


def test_parallel_edges_and_edges_of_no_weight():
    graph = nx.MultiGraph([(0, 1, {"weight": 2}), (0, 1, {"weight": 3}), (1, 2, {"weight": 0})])
    X = jk.graphs.encode([graph, nx.to_numpy_array(graph)])
    # Between graphs, the first is a path of three nodes, and its matrix a single edge.
    np.testing.assert_array_equal(jk.gram(jk.graphs.shortest_path(), X), [[20, 8], [8, 4]])
    between_nodes = jk.gram(jk.graphs.diffusion(graph, 0.1), [0], [1, 2])
    np.testing.assert_allclose(between_nodes, [[(1 - np.exp(-1)) / 2, 0]], atol=1e-12)
