"""Running each contestant in a process of its own, and printing the comparison."""

import concurrent.futures
import dataclasses
import importlib.util
import multiprocessing
import os
import pathlib
import resource
import sys
import time

import numpy as np

_DEFAULT_DATA = pathlib.Path(__file__).resolve().parents[2] / "shared" / "data"
DATA = pathlib.Path(os.environ.get("JAXKERN_DATA", _DEFAULT_DATA))
RUNS = int(os.environ.get("JAXKERN_RUNS", "3"))
_LONG_SECONDS = 120  # A comparison that takes longer runs once.


@dataclasses.dataclass
class Result:
    seconds: float
    value: object = None
    compile_seconds: float | None = None  # What the first call took beyond a later one.
    note: str = ""
    megabytes: float = 0.0


def timed(fn, repeats=3):
    """The median of `repeats` calls after the first; with 0 repeats, the first itself."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        value = np.asarray(fn())
        times.append(time.perf_counter() - start)
    if not repeats:
        return Result(times[0], value)
    warm = float(np.median(times[1:]))
    return Result(warm, value, max(0.0, times[0] - warm))


def jax_in_float64():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def torch_device():
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def isolated(fn, *arguments):
    """`fn(*arguments)` in a fresh process."""
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # They would hold BLAS to an older CPU.
        os.environ.pop(name, None)
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_with_peak_memory, fn, *arguments).result()


def _with_peak_memory(fn, *arguments):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    result = fn(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    if "jax" in sys.modules:
        stats = sys.modules["jax"].local_devices()[0].memory_stats() or {}
        peak = stats.get("peak_bytes_in_use") or peak
    if "torch" in sys.modules and torch_device().type == "cuda":
        peak = sys.modules["torch"].cuda.max_memory_allocated()
    return dataclasses.replace(result, megabytes=peak / 1e6)


def median_run(results):
    return sorted(results, key=lambda result: result.seconds)[len(results) // 2]


def compare(title, contestants, *arguments, tolerance=None, operations=None, rate=None, runs=RUNS):
    """Run the contestants, each named after its package, jaxkern first, and print a table.

    With a `tolerance`, a peer whose value differs from jaxkern's stops the benchmark. The
    contestants take turns for so many `runs`, and the median run of each is shown.
    """
    print(f"\n{title}\n{'':12}{'seconds':>9}{'compile':>9}{'peak MB':>9}{'of rate':>9}")
    seen = {name: [] for name in contestants if importlib.util.find_spec(name)}
    for _ in range(runs):
        start = time.monotonic()
        for name in seen:
            try:
                seen[name].append(isolated(contestants[name], *arguments))
            except (concurrent.futures.BrokenExecutor, MemoryError):
                if name == "jaxkern":
                    raise
        if time.monotonic() - start > _LONG_SECONDS and max(map(len, seen.values())) == 1:
            break
    results = {}
    for name in contestants:
        if not seen.get(name):
            print(f"{name:12}{'did not finish' if name in seen else 'not installed'}")
            continue
        result = results[name] = median_run(seen[name])
        times = [run.seconds for run in seen[name]]
        compiling = "" if result.compile_seconds is None else f"{result.compile_seconds:.2f}"
        share = f"{operations / result.seconds / rate:.0%}" if operations else ""
        row = f"{name:12}{result.seconds:9.3f}{compiling:>9}{result.megabytes:9.0f}{share:>9}"
        print(
            row,
            f"({min(times):.3g} to {max(times):.3g} s in {len(times)})",
            result.note,
            flush=True,
        )
        if tolerance is not None:
            ours = results["jaxkern"].value
            np.testing.assert_allclose(result.value, ours, 0, tolerance * np.abs(ours).max(), name)
    ours, *peers = results.values() or [None]
    if peers:
        speed = min(peer.seconds for peer in peers) / ours.seconds
        memory = ours.megabytes / min(peer.megabytes for peer in peers)
        print(f"jaxkern: {speed:.2f} times the fastest peer, in {memory:.2f} of the least memory")
    return results


def product_rate():
    """Float64 operations a second in a large matrix product on the default device."""
    jax = jax_in_float64()
    n = 3000 if jax.default_backend() == "cpu" else 12_000
    matrix, product = jax.random.normal(jax.random.key(0), (n, n)), jax.jit(jax.numpy.matmul)
    result = timed(lambda: product(matrix, matrix)[0])
    hardware = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}"
    return Result(result.seconds, 2 * n**3 / result.seconds, note=hardware)


def uci(name, fold=None):
    """A table's training rows and test rows for one fold, or all of its rows for `None`."""
    table = np.loadtxt(next((DATA / "uci").glob(f"{name}.csv*")), delimiter=",")
    if fold is None:
        return table[:, :-1], table[:, -1]
    is_test = np.loadtxt(DATA / "uci" / f"{name}_folds.csv") == fold
    return table[~is_test, :-1], table[~is_test, -1], table[is_test, :-1], table[is_test, -1]


def has_data(title):
    if not DATA.is_dir():
        print(f"\n{title}: skipped, since JAXKERN_DATA names no folder of data sets")
    return DATA.is_dir()


def synthetic(rows, columns=8, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, columns))
    return X, np.sin(X[:, 0] + X[:, 1]) + X[:, 2] * X[:, -1] / 4 + 0.1 * generator.normal(size=rows)


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((np.asarray(predicted) - truth) ** 2)))
