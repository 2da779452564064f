"""The one rule for a column of text: it is numbers, or ISO dates, or ambiguous, or categories."""

import datetime
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxkern._errors import InputError

_MOST = 0.95  # Of the cells, which must agree on what the column is.
# They say nothing of that. pandas reads most of them as gaps, where Polars keeps them as text.
_BLANKS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "nat", "none", "null"}
_CURRENCY = (
    r"[$¢-¥\u20a0-\u20c0]|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|CNY|INR|[CA][AU]D|[SND][EOK]K|zł|kr"
)
_SIGN = rf"(?:[-+−()%‰\s]|{_CURRENCY})*"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"(?:[ t,]+\d\d?:\d\d.*)?"
_NEAR_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1(?:\d\d?|\d{{4}})|\d\d?[-/]\d{{4}}|\d{{4}}/\d\d?"
    rf"|(?:\d{{1,4}}[-/. ]*)?{_MONTH}[-/., ]*\d{{1,4}}(?:[-/, ]+\d{{2,4}})?){_CLOCK}",
    re.IGNORECASE,
)
_NEAR_NUMBER = re.compile(rf"{_SIGN}[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?{_SIGN}")
_AMBIGUOUS = (
    "{name} looks like {kind}, but holds text such as {cell!r} in row {row}, which can be read in "
    "more than one way. {cure} If they are categories, give the column a category type."
)
_DATE_CURE = "Parse it with its format, as in pandas.to_datetime(column, format='%d/%m/%Y')."
_NUMBER_CURE = (
    "Remove any signs of currency or percent, and tell the reader of the file about separators, as "
    "in pandas.read_csv(file, decimal=',', thousands='.')."
)


def parsed(cells: np.ndarray, name: str, is_expected: bool = False) -> list[Any] | None:
    """Each cell as a number or a date, or `None` where it is neither. Categories give `None`.

    If numbers or dates are expected, as at `predict`, one cell that can be read is enough.
    """
    distinct, places, counts = np.unique(cells.astype(str), return_inverse=True, return_counts=True)
    texts = [unicodedata.normalize("NFKC", text).strip() for text in distinct.tolist()]
    counts[[is_blank(text) for text in texts]] = 0
    if not counts.any():
        return [None] * len(cells) if is_expected else None
    needed = 1 if is_expected else _MOST * counts.sum()
    readings = []
    for parse in float, _iso_date:
        values = [_tried(parse, text) if n else None for text, n in zip(texts, counts, strict=True)]
        readings.append(is_read := np.array([value is not None for value in values]))
        if counts[is_read].sum() >= needed:
            return [values[place] for place in places]
    for kind, pattern, is_read, cure in [
        ("dates", _NEAR_DATE, readings[1], _DATE_CURE),
        ("numbers", _NEAR_NUMBER, readings[0], _NUMBER_CURE),
    ]:
        is_near = np.array([bool(pattern.fullmatch(text)) for text in texts]) & ~is_read
        if counts[is_near | is_read].sum() >= needed:
            row = int(is_near[places].argmax())
            fields = {"name": name, "kind": kind, "cell": cells[row], "row": row, "cure": cure}
            raise InputError(_AMBIGUOUS.format(**fields))
    return None


def is_blank(text: str) -> bool:
    return folded(text) in _BLANKS


def folded(text: str) -> str:
    """What the spellings of one category share."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def _iso_date(text: str) -> datetime.datetime:
    """A month alone, such as 2022-01, stands for its first day."""
    return datetime.datetime.fromisoformat(f"{text}-01" if len(text) == 7 else text)


def _tried(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except ValueError:
        return None
