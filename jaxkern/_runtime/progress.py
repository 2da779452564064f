"""Progress bars, for the drivers and for the long solves that they start."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

from tqdm.auto import tqdm

_is_shown = contextvars.ContextVar("is_shown", default=False)


@contextlib.contextmanager
def showing_progress(progress: bool | None) -> Iterator[None]:
    """Within this, bars show if `progress`; for `None`, on a terminal or in a notebook."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    token = _is_shown.set(is_watched if progress is None else progress)
    try:
        yield
    finally:
        _is_shown.reset(token)


def progress_bar(work: str, total: int | None, unit: str = "step") -> tqdm:
    return tqdm(desc=work, total=total, unit=unit, leave=False, disable=not _is_shown.get())
