import collections
import gc
import importlib.metadata
import os
import pathlib
import sys

# Test processes share one GPU, so none may reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
# With a test process on each core, the threads of BLAS would only fight.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import jax
import numpy as np
import pytest

jax.config.update("jax_enable_x64", True)
gc.set_threshold(200_000)  # Tracing makes millions of short-lived objects.

_MOST_PROGRAMS = 700
_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: event.endswith("backend_compile_duration") and _compilations.append(1)
)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--optimized",
        action="store_true",
        help="run the tests marked `optimized` instead, with XLA's settings as users have them",
    )


def pytest_configure(config):
    """Most of the time goes into compiling small programs that run once, so compile quickly."""
    if not config.getoption("optimized"):
        jax.config.update("jax_disable_most_optimizations", True)
        # JAX 0.10 still has an older code generator, which compiles a third faster.
        if importlib.metadata.version("jaxlib").startswith("0.10."):
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def _halve(items):
    """Mark one of each two cases as slow. The parity of the bits varies which one that is."""
    cases = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("halved") and not item.get_closest_marker("slow"):
            cases[item.path, item.originalname].append(item)
    for own in cases.values():
        for place, item in enumerate(own):
            if place.bit_count() % 2:
                item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(config, items):
    _halve(items)
    is_marked = lambda item: item.get_closest_marker("optimized") is not None
    items[:] = [item for item in items if is_marked(item) == config.getoption("optimized")]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64_off():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def data():
    """The folder of public data sets. Tests that need it skip without it."""
    default = pathlib.Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = pathlib.Path(os.environ.get("JAXKERN_DATA", default))
    if not folder.is_dir():
        pytest.skip("the data sets are not here; set JAXKERN_DATA")
    return folder


@pytest.fixture(autouse=True)
def _forget_compiled_programs():
    """Tests share programs, but thousands of them exhaust the memory maps of a process."""
    yield
    if len(_compilations) > _MOST_PROGRAMS:
        _compilations.clear()
        jax.clear_caches()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
