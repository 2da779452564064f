"""Kernels that count substrings of one length, wherever they stand."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool

from jaxkern._counting.counts import FeatureCounting, LevelEntries
from jaxkern._counting.hashing import Key
from jaxkern._counting.occurrences import occurrences
from jaxkern._counting.sparse_counts import Tally, count_keys
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._points.conversion import whole_number
from jaxkern._points.ragged import Ragged
from jaxkern._points.sets import Points
from jaxkern._runtime.memory import require_memory
from jaxkern.strings._encoding import Strings, code_points

_MOST_MASKS = 10_000
_BYTES_PER_FEATURE = 24


def _substrings(letters: Ragged, masks: Bool[np.ndarray, "levels length"]) -> Tally:
    """For each mask, the counts of substrings, with the letters that it hides left out."""
    codes, owners, length = letters.values.astype(jnp.uint32), letters.owners(), masks.shape[1]
    is_whole = jnp.arange(len(codes), dtype=jnp.int32) + length <= letters.starts[owners + 1]
    owners = jnp.where(is_whole, owners, letters.lists)
    padded = jnp.pad(codes, (0, length))

    def count(mask: Array) -> Tally:
        def extend(offset: Array, key: Key) -> Key:
            shifted = jax.lax.dynamic_slice_in_dim(padded, offset, len(codes))
            return key.absorb(jnp.where(mask[offset], 0, shifted))

        keys = jax.lax.fori_loop(0, length, extend, Key(*[jnp.zeros_like(codes)] * 2))
        return count_keys(keys, owners, letters.lists)

    return jax.lax.map(count, jnp.asarray(masks))


class Spectrum(FeatureCounting):
    """The kernel of Leslie, Eskin and Noble (2002)."""

    length: int = eqx.field(static=True)
    printed_name = "spectrum"
    set_class = Strings

    def sparse_counts(self, X: Strings) -> Tally:
        return _substrings(X.letters, np.zeros((1, self.length), bool))

    def find_occurrences(self, X: Strings) -> list[scipy.sparse.csr_array]:
        codes, owners = X.letters.unpadded()
        firsts = np.flatnonzero(np.arange(len(codes)) + self.length <= X.letters.starts[owners + 1])
        keys = Key(*np.zeros((2, len(firsts)), np.uint32))
        for offset in range(self.length):
            keys = keys.absorb(codes[firsts + offset].astype(np.uint32))
        return [occurrences(keys, owners[firsts], X.letters.lists)]


class Mismatch(FeatureCounting):
    """Two substrings add the number of words near both, which depends only on their distance.

    That is a sum of spectrum kernels with up to 2m letters hidden, whatever the alphabet's size.
    The kernel is that of Leslie et al. (2004).
    """

    length: int = eqx.field(static=True)
    mismatches: int = eqx.field(static=True)
    alphabet: str = eqx.field(static=True)
    printed_name = "mismatch"
    set_class = Strings

    def _masks(self) -> np.ndarray:
        places = range(self.length)
        sizes = range(min(2 * self.mismatches, self.length) + 1)
        hidden = (chosen for size in sizes for chosen in itertools.combinations(places, size))
        return np.array([[place in chosen for place in places] for chosen in hidden])

    def _words_near_both(self, distance: int) -> int:
        """Change some of the shared letters; of the others, take x's, y's or a third."""
        others, same = len(self.alphabet) - 1, self.length - distance
        return sum(
            math.comb(same, changed) * others**changed
            * math.comb(distance, third) * max(others - 1, 0) ** third
            * math.comb(distance - third, from_y)
            for changed in range(min(same, self.mismatches) + 1)
            for third in range(distance + 1)
            for from_y in range(distance - third + 1)
            if changed + third + max(from_y, distance - third - from_y) <= self.mismatches
        )  # fmt: skip

    def _over_masks(self, counts: Array) -> Array:
        sizes, multiples = self._masks().sum(axis=1), dict[int, int]()
        for distance in range(sizes.max(), -1, -1):
            multiples[distance] = self._words_near_both(distance) - sum(
                math.comb(self.length - distance, size - distance) * multiple
                for size, multiple in multiples.items()
            )
        weights = jnp.asarray([float(multiples[size]) for size in sizes], counts.dtype)
        return jnp.tensordot(weights[None, :], counts, 1, precision="highest")

    def sparse_counts(self, X: Strings) -> Tally:
        masks = self._masks()
        require_memory(
            _BYTES_PER_FEATURE * len(masks) * len(X.letters.values),
            f"{self} on these strings",
            "Allow fewer mismatches, or use shorter substrings.",
        )
        return _substrings(X.letters, masks)

    def block_counts(self, X: Strings, Z: Strings, dtype: np.dtype) -> LevelEntries:
        counts = super().block_counts(X, Z, dtype)
        return lambda left, right: self._over_masks(counts(left, right))

    def own_counts(self, X: Strings, dtype: np.dtype) -> Array:
        return self._over_masks(super().own_counts(X, dtype))

    def admitted(self, X: Strings, dtype: np.dtype) -> Array:
        known = jnp.asarray(np.sort(code_points(self.alphabet)))
        is_known = known[jnp.searchsorted(known, X.letters.values)] == X.letters.values
        marks = jnp.ones(X.letters.lists, bool).at[X.letters.owners()].min(is_known, mode="drop")
        return jnp.where(marks[X.rows], 1, jnp.nan).astype(dtype)

    def check_domain(self, X: Points, name: str) -> None:
        X = self.checked_set(X)
        if (is_bad := np.isnan(np.asarray(self.admitted(X, np.dtype("float32"))))).any():
            row = is_bad.argmax()
            letters = X[row].letters
            foreign = set(map(chr, letters.values[: letters.starts[1]])) - set(self.alphabet)
            raise InputError(
                f"Row {row} of {name} has the letter {min(foreign)!r}, which is not in the "
                f"alphabet {self.alphabet!r}. Add it to the alphabet, or drop the row."
            )


def spectrum(length: int) -> Kernel:
    """A kernel that counts the substrings of `length` letters that two strings share.

    Its value is Σ_u #u(x) #u(y), where #u counts the occurrences of the substring u.

    >>> X = jk.strings.encode(["abab", "bab", "a"])
    >>> jk.gram(jk.strings.spectrum(2), X).tolist()
    [[5.0, 3.0, 0.0], [3.0, 2.0, 0.0], [0.0, 0.0, 0.0]]
    """
    return Spectrum(whole_number(length, "length", 1))


def mismatch(length: int, mismatches: int, alphabet: Iterable[str]) -> Kernel:
    """`spectrum`, with each substring counting for every word within `mismatches` substitutions.

    `alphabet` holds the letters, such as "ACGT", and any other letter is an error. The cost is
    that of Σ_{j ≤ 2 mismatches} C(length, j) spectrum kernels, and at most 10,000 are allowed.

    >>> X = jk.strings.encode(["AC", "AG"])
    >>> jk.gram(jk.strings.mismatch(2, 1, "ACGT"), X).tolist()
    [[7.0, 4.0], [4.0, 7.0]]
    """
    length, mismatches = whole_number(length, "length", 1), whole_number(mismatches, "mismatches")
    letters: list[Any] = list(alphabet) if np.iterable(alphabet) else []
    if not letters or not all(isinstance(letter, str) and len(letter) == 1 for letter in letters):
        raise InputError(f'alphabet must hold single letters, such as "ACGT", but is {alphabet!r}.')
    if mismatches > length:
        raise InputError(f"A substring of length {length} cannot have {mismatches} mismatches.")
    masks = sum(math.comb(length, size) for size in range(2 * mismatches + 1))
    if masks > _MOST_MASKS:
        raise InputError(
            f"mismatch({length}, {mismatches}) costs as much as {masks:,} spectrum kernels, and "
            f"the limit is {_MOST_MASKS:,}. Allow fewer mismatches, or use shorter substrings."
        )
    return Mismatch(length, mismatches, "".join(sorted(set(letters))))
