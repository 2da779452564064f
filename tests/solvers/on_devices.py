"""Run by test_mesh.py, since the number of devices is fixed when a process starts."""

import json
import sys

import jax
import numpy as np

import jaxkern as jk
from tests.truth import flat, noisy_table

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)

kernel = lambda: 2.0 * jk.matern(1.5)  # No array may be made before the processes have met.
X, y = noisy_table(403, outputs=2)
SOLVERS = {
    "ConjugateGradient": lambda mesh: jk.solvers.ConjugateGradient(tolerance=1e-10, mesh=mesh),
    "Nystrom": lambda mesh: jk.solvers.Nystrom(50, mesh=mesh),
}


def answers(solver, points=X):
    def loss(k, points):
        model = jk.ridge(k, points, y, 0.05, weights=np.arange(403) % 3, solver=solver)
        return model.predict(X[:5]).sum(), model

    gradient, model = jax.jit(jax.grad(loss, has_aux=True))(kernel(), points)
    values = model.predict(X[:5]), model.variance(X[:5]), gradient
    return flat(jax.tree.map(np.asarray, values)).tolist()


def bytes_per_device(solver, rows, columns):
    shapes = jax.ShapeDtypeStruct((rows, columns), float), jax.ShapeDtypeStruct((rows,), float)
    solve = jax.jit(lambda X, y: jk.ridge(kernel(), X, y, 0.05, solver=solver).coefficients)
    sizes = solve.lower(*shapes).compile().memory_analysis()
    return sizes.temp_size_in_bytes + sizes.argument_size_in_bytes


def main(address=None, index=None):
    if address:
        jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
        mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
        return {name: {"answers": answers(make(mesh))} for name, make in SOLVERS.items()}
    mesh = jax.make_mesh((4, 2), ("a", "b"))
    placed = jax.device_put(X, jax.NamedSharding(mesh, jax.P(None, "b")))
    sizes = {"ConjugateGradient": (40_000, 2), "Nystrom": (4_000_000, 2)}
    return {
        name: {
            "answers": answers(make(mesh)),
            "placed": np.asarray(
                jk.ridge(kernel(), placed, y, 0.05, solver=make(mesh))(X[0])
            ).tolist(),
            "bytes": [bytes_per_device(make(on), *sizes[name]) for on in (None, mesh)],
        }
        for name, make in SOLVERS.items()
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
