"""The kernels of wide networks, and `radial`, in float32.

JAXKERN_NEURAL_TANGENTS names the Python of an environment that has neural-tangents.
"""

import os
import pathlib
import subprocess
import tempfile

import numpy as np

from bench.harness import Result, isolated, timed

PEER = os.environ.get("JAXKERN_NEURAL_TANGENTS")
SHAPES = {"dense": (5000, 784), "flatten": (200, 16, 16, 3), "global_pool": (12, 16, 16, 3)}


def points(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def network(end, depth=3):
    from jaxkern import neural as nn

    if end == "dense":
        return nn.ntk(*[nn.dense(1.4, 0.1), nn.relu()] * depth, nn.dense())
    return nn.ntk(*[nn.conv(3, 1.4, 0.1), nn.relu()] * depth, getattr(nn, end)(), nn.dense())


def jaxkern(end, shape, depth=3, repeats=3):
    import jax

    import jaxkern as jk

    k, X = network(end, depth), jax.device_put(points(*shape))
    return timed(lambda: jk.gram(k, X), repeats)


def neural_tangents(end, shape):
    with tempfile.TemporaryDirectory() as folder:
        source, target = (pathlib.Path(folder, name) for name in ("points.npy", "result.npz"))
        np.save(source, points(*shape))
        command = [PEER, "-m", "bench.in_neural_tangents", end, source, target]
        subprocess.run(command, check=True, cwd=pathlib.Path(__file__).resolve().parents[1])
        with np.load(target) as result:
            return Result(float(result["seconds"]), result["value"])


def beside_gaussian(job, k, X, turns):
    """The two take turns. At this lengthscale the Gaussian's distances are a matrix product."""
    import jaxkern as jk

    kernels = k, jk.gaussian(X.shape[1] ** 0.5)
    times = [[timed(lambda k=k: job(k, X), 1).seconds for k in kernels] for _ in range(turns)]
    return Result(*np.median(times, axis=0))


def dense_gram():
    import jax

    import jaxkern as jk

    return beside_gaussian(jk.gram, network("dense"), jax.device_put(points(*SHAPES["dense"])), 5)


def radial_gradient():
    import jax
    import jax.numpy as jnp

    import jaxkern as jk

    matern = lambda r2: (1 + jnp.sqrt(3 * r2)) * jnp.exp(-jnp.sqrt(3 * r2))
    gradient = jax.jit(jax.grad(lambda k, X: jnp.sum(jk.gram(k, X) ** 2), (0, 1)))
    k, X = jk.radial(matern, 512**0.5), jax.device_put(points(1000, 512))
    return beside_gaussian(lambda k, X: gradient(k, X)[1], k, X, 15)


def run(large, rate):
    for title, job in [
        ("Gram matrix of a dense ntk, 5,000 × 784", dense_gram),
        ("Gradient of a radial Matérn 3/2, 1,000 × 512", radial_gradient),
    ]:
        found = isolated(job)
        ratio = found.seconds / found.value
        print(f"\n{title}: {found.seconds:.3f} s, {ratio:.2f} times the Gaussian's")
    for end, shape in SHAPES.items():
        ours = isolated(jaxkern, end, shape)
        print(f"\nntk, {end}, on {shape}: {ours.seconds:.3f} s")
        if PEER is None:
            print("neural-tangents: skipped, since JAXKERN_NEURAL_TANGENTS is not set")
            continue
        peer = neural_tangents(end, shape)
        np.testing.assert_allclose(peer.value, ours.value, 0, 2e-3 * ours.value.max())
        print(
            f"neural-tangents: {peer.seconds:.3f} s, {peer.seconds / ours.seconds:.1f} times that"
        )


def run_memory(large, rate):
    found = isolated(jaxkern, "global_pool", (500, 16, 16, 3), 1, 0)
    print(f"\nPooled, 500 images of 16 × 16: {found.seconds:.0f} s in {found.megabytes:.0f} MB")
