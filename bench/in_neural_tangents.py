"""The part of neural-tangents in `bench.neural`. It needs an old JAX, so it runs as a script.

python -m bench.in_neural_tangents END POINTS.npy RESULT.npz
"""

import functools
import sys

import jax
import neural_tangents as nt
import numpy as np
from neural_tangents import stax

from bench.harness import timed


def kernel(end):
    if end == "dense":
        return stax.serial(*[stax.Dense(1, 1.4, 0.1), stax.Relu()] * 3, stax.Dense(1))[2]
    hidden = [stax.Conv(1, (3, 3), padding="SAME", W_std=1.4, b_std=0.1), stax.Relu()] * 3
    last = stax.Flatten() if end == "flatten" else stax.GlobalAvgPool()
    return stax.serial(*hidden, last, stax.Dense(1))[2]


def results(end, X):
    """Its pooling is several times faster in float64, so both precisions get a turn."""
    for dtype in np.float32, np.float64:
        jax.config.update("jax_enable_x64", dtype == np.float64)
        fn, points = kernel(end), jax.device_put(X.astype(dtype))
        for route in jax.jit(fn, static_argnums=2), nt.batch(fn, len(X) // 4):
            yield timed(functools.partial(route, points, None, "ntk"), 1)


if __name__ == "__main__":
    end, source, target = sys.argv[1:]
    best = min(results(end, np.load(source)), key=lambda result: result.seconds)
    np.savez(target, seconds=best.seconds, value=best.value)
