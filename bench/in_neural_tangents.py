"""The part of neural-tangents in `bench.neural`. It needs an old JAX, so it runs as a script.

python -m bench.in_neural_tangents END POINTS.npy RESULT.npz
"""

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


if __name__ == "__main__":
    end, source, target = sys.argv[1:]
    X, fn = jax.device_put(np.load(source)), kernel(end)
    routes = [jax.jit(fn, static_argnums=2), nt.batch(fn, len(X) // 4)]
    results = [timed(lambda route=route: route(X, None, "ntk"), 1) for route in routes]
    best = min(results, key=lambda result: result.seconds)
    np.savez(target, seconds=best.seconds, value=best.value)
