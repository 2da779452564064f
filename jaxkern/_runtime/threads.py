"""One thread of BLAS for small programs.

JAX calls SciPy's BLAS on a CPU. On small matrices its other threads gain nothing, but they spin
between calls, and wait for each other when the cores are busy. That can cost ten times the work.
"""

import contextlib
import functools
import importlib
import threading
from typing import Any

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """The setting is the whole process's, so only the main thread changes and restores it."""
    if threading.current_thread() is not threading.main_thread():
        return contextlib.nullcontext()
    return _libraries().limit(limits=1)


@functools.cache
def _libraries() -> Any:
    importlib.import_module("scipy.linalg")  # Only a library that is loaded can be found.
    return ThreadpoolController().select(user_api="blas")
