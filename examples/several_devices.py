"""Split a solve over all devices, on one host or on several.

On one host, run it as it is; JAX_NUM_CPU_DEVICES=4 simulates four devices. On several hosts,
start it on each with the same coordinator, the number of processes, and a different index:

    python several_devices.py first-host:12345 2 0
    python several_devices.py first-host:12345 2 1
"""

import sys

import jax
import numpy as np

import jaxkern as jk

if len(sys.argv) > 1:
    coordinator, processes, index = sys.argv[1:]
    jax.distributed.initialize(coordinator, int(processes), int(index))

mesh = jax.make_mesh((jax.device_count(),), ("rows",))

# Every process holds the same data, for instance as a memory map of one file.
generator = np.random.default_rng(0)
X, X_test = generator.uniform(-2, 2, (3000, 3)), generator.uniform(-2, 2, (500, 3))
y = np.sin(X.sum(axis=1)) + 0.1 * generator.normal(size=len(X))

for solver in jk.solvers.ConjugateGradient(mesh=mesh), jk.solvers.Nystrom(300, mesh=mesh):
    model = jk.ridge(jk.matern(2.5, 2.0), X, y, penalty=0.05, solver=solver)
    error = np.sqrt(np.mean((np.asarray(model.predict(X_test)) - np.sin(X_test.sum(axis=1))) ** 2))
    if jax.process_index() == 0:
        print(f"{type(solver).__name__} on {mesh.size} devices: test error {error:.4f}")
