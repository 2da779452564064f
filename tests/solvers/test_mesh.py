import functools
import json
import os
import pathlib
import socket
import subprocess
import sys

import numpy as np
import pytest

import jaxkern as jk
from tests.solvers.on_devices import (
    SOLVERS,
    X,
    answers,
    kernel,
    likelihood_gradient,
    sharded_likelihoods,
    under_a_loss,
    y,
)
from tests.truth import close, flat, noisy_table

pytestmark = pytest.mark.end_to_end


def launch(devices, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.solvers.on_devices", *arguments],
        cwd=pathlib.Path(__file__).resolve().parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
    )


def results(*processes):
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


@functools.cache
def on_one_device(name):
    return answers(SOLVERS[name](None))


def test_eight_devices_give_the_same_in_a_share_of_the_memory():
    (found,) = results(launch(8))
    for name, make in SOLVERS.items():
        close(found[name]["answers"], on_one_device(name))
        close(found[name]["placed"], jk.ridge(kernel(), X, y, 0.05, solver=make(None))(X[0]))
        close(found[name]["committed"], found[name]["placed"])
        alone, shared = found[name]["bytes"]
        assert shared < alone / 4
    close(found["loss"], under_a_loss(None))
    rows = X[:400], y[:400]
    expected = likelihood_gradient(kernel(), *rows), jk.ridge(kernel(), *rows, 0.05)(X[0])
    close(found["data parallel"], flat(expected))
    halves = zip(*(np.split(part, 2) for part in noisy_table(40_000)), strict=True)
    close(found["own shard_map"], np.concatenate([sharded_likelihoods(*half) for half in halves]))


@pytest.mark.slow
def test_two_processes_give_the_same():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for found in results(launch(1, address, "0"), launch(1, address, "1")):
        close(found["learned"], jk.ridge(kernel(), X, y, 0.05)(X[0]), 1e-7)
        for name in SOLVERS:
            close(found[name]["answers"], on_one_device(name))
