"""Check and time each of jaxkern's hot paths on this machine's device, in under 8 minutes.

Values in float32 are checked against float64. Times are in seconds, cold and warm, beside plain JAX
and, if it is installed, GPyTorch. A CPU gets toy sizes. The exit status is 1 if a row fails.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import statistics
import sys
import time
import traceback

import numpy as np

SECONDS = 460
# With this many times its even share of the time left, a job that hangs leaves time for the rest.
_SHARES_PER_JOB = 4
_TOY_SHARE = 1e-7
_H100_RATE, _H100_BYTES = 3e13, 6e10  # Float64 operations a second, and what JAX takes of it.
CONTESTANTS = "jaxkern", "by_hand", "gpytorch"


def wide_device():
    """Where float64 runs."""
    import jax

    return jax.devices("cpu" if jax.default_backend() == "tpu" else None)[0]


def survey():
    """The hardware in words, the names of the jobs, and their sizes as a share of an H100's."""
    import jax

    from bench.gpu_jobs import JOBS

    device, share = jax.devices()[0], _TOY_SHARE
    if device.platform != "cpu":
        with jax.enable_x64(True), jax.default_device(wide_device()):
            matrix = jax.numpy.ones((4000, 4000))
            rate = 2 * 4000**3 / timed(lambda: (matrix @ matrix)[0], 5)[2]
        memory = (device.memory_stats() or {}).get("bytes_limit", 6e9) / _H100_BYTES
        # Hand-written JAX needs the most memory, and a small GPU's float64 the most time.
        share = min(1, 3 * rate / _H100_RATE, (memory / 2) ** 1.5)
    return f"{device.device_kind}, JAX {jax.__version__}", list(JOBS), share


def timed(call, most):
    """The result as NumPy arrays, the first time, and the median of up to `most` later ones."""
    import jax

    times = []
    while len(times) < 2 or (len(times) <= most and sum(times[1:]) < 1):
        start = time.perf_counter()
        result = [np.asarray(part, float) for part in jax.tree.leaves(call())]
        times.append(time.perf_counter() - start)
    return result, times[0], statistics.median(times[1:])


def in_jax(fn, job, dtype):
    import jax

    arguments = jax.device_put(jax.tree.map(lambda array: array.astype(dtype), job.arguments))
    if job.compiler is not None:
        options = job.compiler if jax.default_backend() == "gpu" else None
        fn = jax.jit(jax.default_matmul_precision("highest")(fn), compiler_options=options)
    return lambda: fn(*arguments)


def in_torch(fn, job, dtype):
    import jax
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    arguments = [torch.tensor(array.astype(dtype), device=device) for array in job.arguments]
    return lambda: jax.tree.map(torch.Tensor.cpu, fn(*arguments))


def run_job(name, share, report):
    """Pass each finding to `report` as it is made, so that a later failure does not lose it."""
    import jax

    from bench.gpu_jobs import JOBS, Scale

    jax.clear_caches()  # No job may borrow what an earlier one traced.
    job = JOBS[name](Scale(share))
    job = job._replace(arguments=jax.tree.map(lambda a: a.astype(job.dtype), job.arguments))
    report({"size": job.size})
    truth = None if job.truth is None else [job.truth]
    for who in CONTESTANTS:
        fn, is_wide = getattr(job, who), job.dtype == np.float64
        if fn is None or (who == "gpytorch" and not importlib.util.find_spec(who)):
            continue
        device = wide_device() if is_wide else jax.devices()[0]
        with jax.enable_x64(is_wide), jax.default_device(device):
            call = (in_torch if who == "gpytorch" else in_jax)(fn, job, job.dtype)
            found, cold, warm = timed(call, 3)
        if who == "gpytorch":
            sys.modules["torch"].cuda.empty_cache()
        report({f"{who} cold": cold, f"{who} warm": warm})
        if truth is None:
            with jax.enable_x64(True), jax.default_device(wide_device()):
                call = in_jax(job.by_hand or job.jaxkern, job, np.float64)
                truth = [np.asarray(part) for part in jax.tree.leaves(call())]
        errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, truth, strict=True)]
        report({f"{who} error": (error := float(np.max(errors)))})
        if who == "jaxkern":
            report({"ok": bool(error <= job.tolerance)})


def serve(connection):
    """The one process that holds the device. After a failure it ends, and a new one starts."""
    # PyTorch needs room too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.65")
    try:
        while request := connection.recv():
            if request == "survey":
                connection.send({"survey": survey()})
            else:
                run_job(*request, connection.send)
            connection.send(None)
    except Exception as error:
        traceback.print_exc()
        connection.send({"note": f"{type(error).__name__}: {str(error).splitlines()[0][:120]}"})


class Worker:
    """A process that runs requests, and is replaced if one fails, crashes or takes too long."""

    def __init__(self):
        self.process = None

    def ask(self, request, seconds):
        """All that the request reported. A failure adds a "note"."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send(request)
        found, deadline = {}, time.monotonic() + seconds
        try:
            while self.connection.poll(max(0, deadline - time.monotonic())):
                if (more := self.connection.recv()) is None:
                    return found
                found |= more
            found["note"] = f"stopped after {seconds:.0f} s"
        except (EOFError, ConnectionError):
            found.setdefault("note", "the process crashed")
        self.stop()
        return found

    def finish(self):
        if self.process is not None:
            self.connection.send(None)
            self.process.join(10)
        self.stop()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
        self.process = None


def line(row):
    cells = [f"{row['job']:22}{row.get('size', ''):>20}", "  ok    " if row["ok"] else "  FAILED"]
    for who in CONTESTANTS:
        for key, form in ("cold", "8.2f"), ("warm", "9.4f"), ("error", "8.0e"):
            value = row.get(f"{who} {key}")
            cells.append(" " * int(form[0]) if value is None else format(value, form))
    return "".join(cells).rstrip() + (f"  {row['note']}" if "note" in row else "")


def check(names, out, seconds):
    """Print each row and add it to the file `out`. Returns whether all were right."""
    deadline, worker = time.monotonic() + seconds, Worker()
    if "survey" not in (found := worker.ask("survey", seconds)):
        raise SystemExit(f"JAX could not start: {found['note']}")
    hardware, known, share = found["survey"]
    if unknown := set(names) - set(known):
        raise SystemExit(f"No such job: {', '.join(unknown)}. There are {', '.join(known)}.")
    print(f"{hardware}\n{'':50}", *(f"{who:>25}" for who in CONTESTANTS), sep="")
    print(f"{'':50}", f"{'cold':>8}{'warm':>9}{'error':>8}" * len(CONTESTANTS), sep="", flush=True)
    names, is_right = names or known, True
    for place, name in enumerate(names):
        left = deadline - time.monotonic()
        allowed = left * min(1, _SHARES_PER_JOB / (len(names) - place))
        found = worker.ask((name, share), allowed) if left > 0 else {"note": "no time was left"}
        row = {"job": name, "hardware": hardware, "ok": False} | found
        print(line(row), flush=True)
        with open(out, "a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
        is_right &= row["ok"]
    worker.finish()
    return is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.gpu_check", description=__doc__)
    parser.add_argument("names", nargs="*", help="the jobs to run; all by default")
    parser.add_argument("--out", default="gpu_check.jsonl", help="the file that rows are added to")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time limit in all")
    arguments = parser.parse_args()
    raise SystemExit(not check(arguments.names, arguments.out, arguments.seconds))
