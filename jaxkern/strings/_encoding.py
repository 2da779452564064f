"""From text to a set of points."""

from collections.abc import Iterable, Mapping, Set

import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.frames import is_frame
from jaxkern._points.ragged import Ragged, RaggedSet


class Strings(RaggedSet):
    """A set of strings, with their letters end to end."""

    letters: Ragged  # Unicode code points.

    @property
    def store(self) -> Ragged:
        return self.letters


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def encode(texts: Iterable[str]) -> Strings:
    """Turn strings of any lengths into a set of points, once, outside `jit`.

    A letter is a Unicode code point, with no change of case and no normalisation. There is no
    vocabulary, so sets encoded apart compare correctly. The set has `len` and takes row indices.

    >>> X = jk.strings.encode(["GATTACA", "", "naïve 🙂"])
    >>> len(X), X[[0, 2]], X[0]
    (3, Strings(2 rows), Strings(one point))
    """
    if isinstance(texts, Strings):
        return texts
    if isinstance(texts, str | bytes | Mapping | Set) or is_frame(texts) or not np.iterable(texts):
        raise InputError(
            f"encode takes a sequence of strings, not a {type(texts).__name__}. Pass a list, "
            "such as [text], or one column of a data frame."
        )
    texts = list(texts)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(
                f"Row {row} of texts is a {type(text).__name__}, not a str. Decode bytes, and "
                "drop or fill in missing values."
            )
    letters = Ragged.of(code_points("".join(texts)), np.array([len(text) for text in texts], int))
    return Strings(np.arange(len(texts), dtype=np.int32), {}, letters)
