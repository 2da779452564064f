"""Run by test_mesh.py, since the number of devices is fixed when a process starts."""

import copy
import json
import pickle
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


def committed(solver):
    """Data that sit on one device, and a solver that has been through a pickle."""
    assert (
        copy.deepcopy(solver).mesh is not None and pickle.loads(pickle.dumps(solver)).mesh is None
    )
    points, targets = jax.device_put((X, y), jax.devices()[1])
    return np.asarray(jk.ridge(kernel(), points, targets, 0.05, solver=solver).predict(points[:1]))[
        0
    ].tolist()


def likelihood_gradient(k, X, y):
    return jax.grad(jk.objectives.negative_log_likelihood)(k, X, y, 0.05)


def data_parallel():
    """The kernel is replicated and the rows are split, on a mesh with explicit axes."""
    mesh = jax.make_mesh((8,), ("rows",))
    k = jax.device_put(kernel(), jax.NamedSharding(mesh, jax.P()))
    rows = jax.device_put((X[:400], y[:400]), jax.NamedSharding(mesh, jax.P("rows")))
    found = jax.jit(likelihood_gradient)(k, *rows), jk.ridge(k, *rows, 0.05)(X[0])
    return flat(jax.tree.map(np.asarray, found)).tolist()


def sharded_likelihoods(X, y):
    solvers = jk.solvers.Cholesky(), jk.solvers.Nystrom(X[:5])
    score = jk.objectives.negative_log_likelihood
    return (
        score(kernel(), X[:800], y[:800], 0.05, solver=solvers[0])[None]
        + score(kernel(), X, y, 0.05, solver=solvers[1])[None]
    )


def own_shard_map():
    """Each device scores its own rows, enough of them to take several tiles and blocks."""
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("rows",))
    each = jax.shard_map(
        sharded_likelihoods, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows")
    )
    return np.asarray(jax.jit(each)(*noisy_table(40_000))).tolist()


def under_a_loss(mesh):
    """Newton's loop holds a collective here, so all devices must leave it together."""
    options = {"loss": jk.losses.logistic(), "solver": jk.solvers.Vecchia(5, mesh=mesh)}
    return np.asarray(jk.ridge(kernel(), X[:50], y[:50, 0] > 0, 1.0, **options)(X[0])).tolist()


def main(address=None, index=None):
    if address:
        jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
        mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
        # A bar in one process alone must not make the processes run different programs.
        solver = SOLVERS["ConjugateGradient"](mesh)
        model = jk.learn(kernel(), X, y, 0.05, solver=solver, steps=0, progress=index == "0")
        found = {name: {"answers": answers(make(mesh))} for name, make in SOLVERS.items()}
        return found | {"learned": np.asarray(model(X[0])).tolist()}
    mesh = jax.make_mesh((4, 2), ("a", "b"))
    placed = jax.device_put(X, jax.NamedSharding(mesh, jax.P(None, "b")))
    sizes = {"ConjugateGradient": (40_000, 2), "Nystrom": (4_000_000, 2)}
    found = {"data parallel": data_parallel(), "own shard_map": own_shard_map()}
    return (
        found
        | {"loss": under_a_loss(mesh)}
        | {
            name: {
                "answers": answers(make(mesh)),
                "committed": committed(make(mesh)),
                "placed": np.asarray(
                    jk.ridge(kernel(), placed, y, 0.05, solver=make(mesh))(X[0])
                ).tolist(),
                "bytes": [bytes_per_device(make(on), *sizes[name]) for on in (None, mesh)],
            }
            for name, make in SOLVERS.items()
        }
    )


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
