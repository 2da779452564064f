"""String kernels against brute-force counts, and encoded sets as points."""

import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxkern as jk
from jaxkern._counting.hashing import Key
from jaxkern.strings import encode, mismatch, spectrum, subsequence, weighted_degree
from tests.truth import inner_products

LETTERS = "a\0é🙂"


def substrings(text, length):
    return Counter(text[i : i + length] for i in range(len(text) - length + 1))


def near_words(text, length=3, mismatches=1, alphabet=LETTERS):
    return Counter(
        word
        for part in substrings(text, length).elements()
        for word in itertools.product(alphabet, repeat=length)
        if sum(a != b for a, b in zip(part, word, strict=True)) <= mismatches
    )


def placed_words(text, degree=3):
    return {
        (i, text[i : i + d]): np.sqrt(2 * (degree - d + 1) / (degree * (degree + 1)))
        for d in range(1, degree + 1)
        for i in range(len(text) - d + 1)
    }


def gapped_words(text, length=3, decay=0.7):
    weights = Counter()
    for places in itertools.combinations(range(len(text)), length):
        weights[tuple(text[i] for i in places)] += decay ** (places[-1] - places[0] + 1)
    return weights


def random_texts(rng, lengths, letters=LETTERS):
    return ["".join(letters[i] for i in rng.integers(len(letters), size=n)) for n in lengths]


KERNELS = {
    "spectrum": (lambda: spectrum(2), lambda text: substrings(text, 2)),
    "mismatch": (lambda: mismatch(3, 1, LETTERS), near_words),
    "weighted degree": (lambda: weighted_degree(3), placed_words),
    "subsequence": (lambda: subsequence(3, 0.7), gapped_words),
}


@pytest.mark.parametrize("name", KERNELS)
@given(texts=st.lists(st.text(LETTERS, max_size=8), min_size=5, max_size=5))
def test_sets_encoded_apart_give_the_brute_force_count(name, texts):
    make, features = KERNELS[name]
    left, right = [*texts[:3], "aé\0🙂aaéa"], [*texts[2:], "éé\0🙂aa"]
    found = jk.gram(make(), encode(left), encode(right))
    np.testing.assert_allclose(found, inner_products(features, left, right), rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "features", "longest"),
    [
        (lambda: spectrum(9), lambda text: substrings(text, 9), 60_000),
        (*KERNELS["weighted degree"], 3000),
        (lambda: subsequence(2, 0.7), lambda text: gapped_words(text, 2), 400),
    ],
)
def test_long_strings_among_short_ones(make, features, longest, rng, x64_off):
    texts = random_texts(rng, [*rng.integers(0, 40, 70), longest, longest // 2])
    texts = [texts[i] for i in rng.permutation(len(texts))]
    expected = inner_products(features, texts, texts)
    np.testing.assert_allclose(jk.gram(make(), encode(texts)), expected, rtol=1e-4)


def test_a_long_string_is_not_a_width_for_the_rest(rng):
    X = encode(random_texts(rng, [20] * 1000 + [100_000]))
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(X)) < 8 * 120_000
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(X[:10])) < 2000


@pytest.mark.parametrize("alphabet", ["a", "ab", "abcde"])
@pytest.mark.parametrize(("length", "mismatches"), [(1, 1), (3, 0), (3, 2), (4, 2)])
def test_words_near_two_substrings(alphabet, length, mismatches):
    k = mismatch(length, mismatches, alphabet)
    for distance in range(length + 1 if len(alphabet) > 1 else 1):
        pair = "a" * length, "b" * distance + "a" * (length - distance)
        first, second = (near_words(text, length, mismatches, alphabet) for text in pair)
        assert k._words_near_both(distance) == len(first & second)


def test_the_hash_uses_both_words():
    letters = np.arange(2**18, dtype=np.uint32)
    key = Key(0 * letters, 0 * letters).absorb(letters >> 9).absorb(letters & 511)
    assert len(np.unique(key.high.astype(np.uint64) << 32 | key.low)) == len(letters)
    assert min(len(np.unique(word)) for word in key) > len(letters) - 30  # 8 collide by chance.


def test_second_derivative_in_the_decay():
    X = encode(["cat", "cart"])
    value = lambda decay: subsequence(3, decay)(X[0], X[1])  # decay⁷
    assert jax.jit(jax.grad(jax.grad(value)))(0.5) == pytest.approx(42 * 0.5**5)


@pytest.mark.parametrize(
    "rows", [slice(None, None, -2), [3, 0, 3], np.array([True, False, True, True]), jnp.array([-1])]
)
def test_rows_are_indexed_as_in_numpy(rows):
    texts = np.array(["ab", "", "cde", "f"])
    X = encode(texts)[rows]
    values, starts = X.letters.values, X.letters.starts
    found = ["".join(map(chr, values[starts[i] : starts[i + 1]])) for i in X.rows]
    assert found == texts[rows].tolist() and len(X) == len(found)


def test_blocks_under_vmap_beside_vectors(rng):
    texts, numbers = random_texts(rng, rng.integers(0, 12, 9)), rng.normal(size=9)
    expected = inner_products(KERNELS["spectrum"][1], texts, texts) * np.outer(numbers, numbers)
    k, rows = jk.tensor(spectrum(2), jk.linear()), rng.integers(9, size=(5, 4))
    blocks = jax.jit(lambda X: jax.vmap(k.gram_entries(X, X))(rows, rows))((encode(texts), numbers))
    np.testing.assert_allclose(blocks, expected[rows[:, :, None], rows[:, None, :]], rtol=1e-12)


def test_prepared_counts_are_reused_but_never_for_another_set(rng):
    texts, others = random_texts(rng, [9] * 6), random_texts(rng, [9] * 6)
    k = weighted_degree(3)
    X, Z = k.prepare_points(encode(texts)), k.prepare_points(encode(others))
    program = lambda X: str(jax.make_jaxpr(lambda X: jk.gram(jk.normalize(k), X))(X))
    assert "while" in program(encode(texts)) and "while" not in program(X[1:])
    np.testing.assert_allclose(
        jk.gram(k, X[::-1]), inner_products(placed_words, *[texts[::-1]] * 2)
    )
    np.testing.assert_allclose(jk.gram(k, X, Z), inner_products(placed_words, texts, others))


@pytest.mark.parametrize("repeats", [15, 16, 255, 256, 2**16 - 1, 2**16])
def test_counts_at_the_edge_of_each_integer_type(repeats):
    K = jk.gram(jk.strings.spectrum(2), encode(["a" * (repeats + 1), "aab🙂", "a", ""]))
    assert K[:2].tolist() == [[repeats**2, repeats, 0, 0], [repeats, 3, 0, 0]]


def test_splice(data):
    lines = (data / "strings/splice.csv").read_text().split()[1:3]
    X = encode(line.split(",")[1] for line in lines)
    assert jk.gram(spectrum(3), X)[0].tolist() == [144, 66]
    np.testing.assert_allclose(jk.gram(weighted_degree(3), X)[0], [59.333333, 13.666667], rtol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: encode("GATTACA"), r"\[text\]"),
        (lambda: encode(["a", None]), "Row 1"),
        (lambda: spectrum(0), "at least 1"),
        (lambda: subsequence(2, -0.5), "positive"),
        (lambda: mismatch(3, 1, 4), "single letters"),
        (lambda: mismatch(40, 3, "AC"), "limit"),
        (lambda: jk.diagonal(mismatch(1, 0, "AC"), encode(["AC", "AN"])), "Row 1 .* letter 'N'"),
        (lambda: jk.gram(spectrum(2), ["ab", "cd"]), "strings.encode"),
        (lambda: jk.gram(spectrum(2), [1.0, 2.0]), "strings.encode"),
        (lambda: jk.gram(spectrum(2), encode(["ab"])[0]), "one point"),
        (lambda: jk.gram(spectrum(2), encode([])), "0 rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()
