"""The table of what jaxkern's main jobs ask of a GPU, in float32, from `bench.gpu_counter`.

Nothing is forced: these are the programs that the public calls lower to. With no GPU present they
are sized for one of 12 GB. The exit status is 1 if a count is over its limit.
"""

import argparse
import functools
import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA warns of tinygp's terabytes.

import jax
import jax.numpy as jnp
import numpy as np
import tinygp

import jaxkern as jk
from bench.gpu_counter import cost
from bench.neural import network
from jaxkern._fitting.kernels.smooth import SmoothFamily
from jaxkern._fitting.kernels.table import TableFamily
from jaxkern._runtime.effort import GPU_OPTIONS

CENTRES = 4000
UNITS = {
    "launches": lambda counts, n: counts.launches,
    "waits": lambda counts, n: counts.waits,
    "kB/n": lambda counts, n: counts.bytes / n / 1e3,
    "bytes/n²": lambda counts, n: counts.bytes / n**2,
    "flops/n³": lambda counts, n: counts.flops / n**3,
    "sorted/n²": lambda counts, n: counts.sorted / n**2,
    "temp/n²": lambda counts, n: counts.temporary_bytes / 4 / n**2,  # in numbers
    "temp GB": lambda counts, n: counts.temporary_bytes / 1e9,
    "shapes": lambda counts, n: counts.shapes,
    "Triton": lambda counts, n: counts.triton_products,
    "compile s": lambda counts, n: counts.compile_seconds,
}
# These follow only the rows that have a limit for them.
RARE_UNITS = {"flops/nm²": lambda counts, n: counts.flops / n / CENTRES**2}


def array(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def cauchy(x, y, width):
    return 1 / (1 + jnp.sum(((x - y) / width) ** 2))


def likelihood_step(k, X, *targets, solver=None, compiler=GPU_OPTIONS, **options):
    solver = solver or jk.solvers.Cholesky()

    def loss(k, penalty, X, y):
        return jk.objectives.negative_log_likelihood(k, X, y, penalty, solver=solver, **options)

    step = jax.value_and_grad(loss, (0, 1), allow_int=True)
    return cost(step, k, array(), X, array(*targets), options=compiler)


def tinygp_kernel(lengthscales):
    return tinygp.transforms.Linear(1 / lengthscales, tinygp.kernels.ExpSquared())


def tinygp_step(n, d):
    def loss(parameters, X, y):
        scale, lengthscales, noise = parameters
        process = tinygp.GaussianProcess(scale * tinygp_kernel(lengthscales), X, diag=noise)
        return -process.log_probability(y)

    with jax.default_matmul_precision("highest"):
        return cost(jax.value_and_grad(loss), (array(), array(d), array()), array(n, d), array(n))


def tinygp_product(n, d, sides):
    product = lambda lengthscales, X, v: tinygp_kernel(lengthscales).matmul(X, X, v)
    with jax.default_matmul_precision("highest"):
        return cost(product, array(d), array(n, d), array(n, *sides))


def step():
    n, limits = 20_000, {"flops/n³": 1.25, "waits": 2, "temp/n²": 4, "shapes": 8}
    counted = functools.partial(likelihood_step, 1.0 * jk.gaussian(np.ones(8)), array(n, 8), n)
    yield "likelihood and gradient, d = 8", n, counted, limits | {"Triton": 0}
    yield "  under a user's own jit", n, lambda: counted(compiler={}), limits
    yield "  in tinygp", n, lambda: tinygp_step(n, 8), {}


def kernels():
    """The same step, with one kernel of each family."""
    n, learned = 11_000, jk.positive(1.7)
    seasons = 1.0 * jk.gaussian() * jk.periodic() + 1.0 * jk.rational_quadratic() + jk.matern(1.5)
    ring = np.roll(np.eye(500), 1, axis=0)
    table = np.random.default_rng(0).normal(size=(100, 8))
    for name, k, point in [
        ("a sum for seasons", seasons, (1,)),
        ("Matérn, learned order", jk.matern(learned, np.ones(8)), (8,)),
        ("Laplace, d = 32", jk.laplace(np.ones(32)), (32,)),
        ("Gaussian, d = 784", jk.gaussian(np.ones(784)), (784,)),
        ("polynomial", jk.polynomial(3), (8,)),
        ("Sobolev", 1.0 * jk.sobolev(3, interval=(0, 1)), ()),
        ("a user's own", jk.kernel(cauchy, width=np.ones(8)), (8,)),
        ("categories", jk.categorical(np.ones(8)), (8,)),
        ("fit's, for numbers", SmoothFamily.starts(table, tuple(range(8)))[0], (8,)),
        ("fit's, for a mixed table", TableFamily.start(table, tuple(range(6)), (6, 7)), (8,)),
        ("sphere", jk.manifolds.sphere(1.5), (3,)),
        ("rotations", jk.manifolds.rotations(learned), (3, 3)),
        ("torus", jk.manifolds.torus(1.5), (2,)),
        ("positive definite matrices", jk.manifolds.spd(), (3, 3)),
        ("nodes of a graph", jk.graphs.matern(ring + ring.T, 1.5), ()),
    ]:
        counted = functools.partial(likelihood_step, k, array(n, *point), n)
        yield f"step: {name}", n, counted, {"temp/n²": 4}


def products():
    n, product = 10**6, lambda k, X, v: jk.matvec(k, X, X, v)
    one_side = {"bytes/n²": 0.1, "launches": 5000, "waits": 2}
    for sides, limits in ((), one_side), ((16,), {"bytes/n²": 8.5, "waits": 2}):
        for d in 3, 8, 32:
            scales, title = np.ones(d), f"matvec by {sides[0] if sides else 1}, d = {d}"
            composite = 2.0 * jk.matern(2.5, scales) * jk.gaussian(scales) + jk.polynomial(2)
            for name, k in [
                ("Gaussian", jk.gaussian(scales)),
                ("composite", composite),
                ("a user's own", jk.kernel(cauchy, width=scales)),
            ]:
                counted = functools.partial(cost, product, k, array(n, d), array(n, *sides))
                yield f"{title}: {name}", n, counted, limits
            yield "  Gaussian in tinygp", n, functools.partial(tinygp_product, n, d, sides), {}


def wide():
    """A Matérn ½ always subtracts the points. A Gaussian has both routes, and counts the worse."""
    n, product = 10**6, lambda k, X, v: jk.matvec(k, X, X, v)
    for d in 128, 784:
        for name, k in ("Matérn ½", jk.matern(0.5, np.ones(d))), ("Gaussian", jk.gaussian()):
            counted = functools.partial(cost, product, k, array(n, d), array(n))
            yield f"matvec, d = {d}: {name}", n, counted, {"bytes/n²": 40}


def solve(solver, n, **options):
    coefficients = lambda k, X, y: jk.ridge(k, X, y, 0.1, solver=solver, **options).coefficients
    return cost(coefficients, jk.gaussian(np.ones(8)), array(n, 8), array(n))


def solvers():
    iterative = lambda: solve(jk.solvers.ConjugateGradient(), 200_000)
    limits = {"launches": 20_000, "waits": 10, "sorted/n²": 0.02}
    yield "conjugate gradients: set-up, one step", 200_000, iterative, limits
    low_rank = lambda: solve(jk.solvers.Nystrom(10_000), 10**6)
    yield "Nyström, 10,000 centres", 10**6, low_rank, {"launches": 30_000, "waits": 2}
    n, k = 10**6, 1.0 * jk.gaussian(np.ones(8))
    counted = lambda: likelihood_step(k, array(n, 8), n, solver=jk.solvers.Nystrom(CENTRES))
    yield f"Nyström's gradient, m = {CENTRES:,}", n, counted, {"flops/nm²": 5.3}


def linear():
    """The solvers that take linear time, each at two sizes. `Vecchia` is prepared."""
    likelihood = jk.objectives.negative_log_likelihood

    def on_line(n, job):
        k = 1.0 * jk.oscillator() + 1.0 * jk.matern(0.5)
        return cost(functools.partial(job, jk.solvers.StateSpace()), k, *[array(n)] * 3)

    def on_map(n, job):
        X, Z = np.random.default_rng(0).random((2, n, 2), np.float32)
        k = 1.0 * jk.matern(1.5, np.ones(2))
        solver = jk.solvers.Vecchia(30).prepare(k, X)
        return cost(lambda k, y: job(solver, k, X, y, Z), k, array(n))

    def step(solver, k, X, y, Z):
        return jax.value_and_grad(likelihood)(k, X, y, 0.1, solver=solver)

    def answers(solver, k, X, y, Z):
        model = jk.ridge(k, X, y, 0.1, solver=solver)
        return model.predict(Z), model.variance(Z)

    within = lambda waits, kilobytes: {"waits": waits, "kB/n": kilobytes}
    for name, counted, sizes, job, limits in [
        ("StateSpace: likelihood and gradient", on_line, (10**6, 10**7), step, within(0, 20)),
        ("StateSpace: solve, n answers", on_line, (10**6, 10**7), answers, within(1, 80)),
        ("Vecchia: likelihood and gradient", on_map, (10**5, 10**6), step, within(0, 130)),
        ("Vecchia: solve, n answers", on_map, (10**5, 10**6), answers, within(0, 800)),
    ]:
        for n in sizes:
            yield name, n, functools.partial(counted, n, job), limits


def grids():
    """The eigendecomposition of each axis waits for the host, which the counter cannot see."""
    shape, k = (2000, 400), 1.0 * jk.tensor(jk.matern(1.5, np.ones(2)), jk.matern(0.5))

    def step(observed, k, places, times, y):
        X = jk.grid(places, times, observed=observed)
        return jax.value_and_grad(jk.objectives.negative_log_likelihood)(k, X, y, 0.1)

    def answers(observed, k, places, times, y):
        model = jk.ridge(k, X := jk.grid(places, times, observed=observed), y, 0.1)
        return model.predict(X), model.variance(X)

    gappy = np.random.default_rng(0).random(shape) > 0.01
    for name, job, observed in [
        ("Kronecker: likelihood and gradient", step, None),
        ("  with a hundredth missing", step, gappy),
        ("Kronecker: solve, n answers", answers, None),
        ("  with a hundredth missing", answers, gappy),
    ]:
        given = k, array(shape[0], 2), array(shape[1]), array(*shape)
        counted = functools.partial(cost, functools.partial(job, observed), *given)
        yield name, shape[0] * shape[1], counted, {"waits": 0}


def spaces():
    """The step on strings of 100 letters and on graphs of 20 nodes. Their loops are open."""
    n, generator = 11_000, np.random.default_rng(0)
    texts = jk.strings.encode(map("".join, generator.choice(list("ACGT"), (n, 100))))
    edges = np.triu(generator.random((n, 20, 20)) < 0.15, 1)
    graphs = jk.graphs.encode(
        zip(edges | edges.mT, generator.integers(4, size=(n, 20)), strict=True)
    )
    for k, X in [
        (jk.strings.spectrum(5), texts),
        (jk.strings.mismatch(5, 1, "ACGT"), texts),
        (jk.strings.weighted_degree(8), texts),
        (jk.strings.subsequence(3), texts),
        (jk.graphs.weisfeiler_lehman(3), graphs),
        (jk.graphs.shortest_path(), graphs),
        (jk.graphs.random_walk(0.1, steps=4), graphs),
    ]:
        counted = functools.partial(likelihood_step, 1.0 * k, X, n)
        yield f"step: {repr(k).partition('(')[0]}", n, counted, {"temp/n²": 4}


def outputs():
    """Matrix kernels and observed gradients, for which n counts the flat rows."""
    with_gradient = lambda u, x: jnp.append(u(x), jax.grad(u)(x))
    gram = lambda k, X: jk.gram(k, jk.at(X, with_gradient))
    counted = lambda: cost(gram, jk.gaussian(), array(1000, 20))
    yield "Gram, values and gradients, d = 20", 21_000, counted, {"temp/n²": 4, "waits": 2}

    base, product = jk.gaussian(np.ones(3)), lambda k, X, v: jk.matvec(k, X, X, v)
    for name, k in [
        ("coregional", jk.outputs.coregional(base, 3)),
        ("divergence_free", jk.outputs.divergence_free(base)),
    ]:
        counted = functools.partial(likelihood_step, k, array(4000, 3), 4000, 3)
        yield f"step: {name}, q = 3", 12_000, counted, {"temp/n²": 4, "waits": 2}
        counted = functools.partial(cost, product, k, array(100_000, 3), array(300_000))
        yield f"matvec: {name}, q = 3", 300_000, counted, {"waits": 2}
    even = jk.invariant(base, [jnp.asarray, jnp.negative])
    counted = functools.partial(likelihood_step, even, array(12_000, 3), 12_000)
    yield "step: invariant, 2 maps", 12_000, counted, {"temp/n²": 4, "waits": 2}


def networks():
    """Tangent kernels with three hidden layers, on vectors and on images."""
    for name, end, n, point in [
        ("dense ntk, d = 784", "dense", 11_000, (784,)),
        ("convolutional ntk, 8 × 8", "flatten", 11_000, (8, 8, 3)),
    ]:
        counted = functools.partial(likelihood_step, network(end), array(n, *point), n)
        yield f"step: {name}", n, counted, {"temp/n²": 4, "waits": 2}
        counted = functools.partial(cost, jk.gram, network(end), array(n, *point))
        yield f"Gram: {name}", n, counted, {"waits": 2}


def error_bars():
    k, loss = 1.0 * jk.gaussian(np.ones(8)), jk.losses.logistic()
    for name, n, options in [
        ("logistic variances, corrected for skew", 10_000, {"loss": loss}),
        ("variances by conjugate gradients", 50_000, {"solver": jk.solvers.ConjugateGradient()}),
    ]:
        ask = lambda k, X, y, Z, options=options: jk.ridge(k, X, y, 0.1, **options).variance(Z)
        yield name, n, functools.partial(cost, ask, k, array(n, 8), array(n), array(4000, 8)), {}


def losses():
    """Newton's method, of which one step is counted, and a trend."""
    n, k, logistic = 20_000, 1.0 * jk.gaussian(np.ones(8)), jk.losses.logistic()
    for name, options, limits in [
        ("logistic", {"loss": logistic}, {"flops/n³": 2, "temp/n²": 6, "waits": 10}),
        ("Student's t", {"loss": jk.losses.student_t()}, {"temp/n²": 6, "waits": 20}),
        ("a linear trend", {"trend": 1}, {"flops/n³": 1.25, "temp/n²": 4, "waits": 4}),
    ]:
        counted = functools.partial(likelihood_step, k, array(n, 8), n, **options)
        yield f"step: {name}", n, counted, limits
    for q in 3, 10:
        options = {"loss": jk.losses.softmax()}
        counted = functools.partial(likelihood_step, k, array(8000, 8), 8000, q, **options)
        limits = {"flops/n³": 7 * q, "temp/n²": 3 * q + 8}
        yield f"step: softmax, {q} classes", 8000, counted, limits
    low_rank = lambda: solve(jk.solvers.Nystrom(1000), 10**6, loss=logistic)
    yield "logistic Nyström, 1,000 centres", 10**6, low_rank, {"waits": 10, "temp GB": 4}


def print_row(name, n, counted, limits):
    """Returns whether the counts are within their limits."""
    try:
        counts = counted()
    except jax.errors.JaxRuntimeError as error:
        print(f"{name:40}{n:10,}  does not compile: {str(error)[:80]}")
        return not limits
    values = {unit: read(counts, n) for unit, read in UNITS.items()}
    cells = (f"{v:11,}" if isinstance(v, int) else f"{v:11,.3f}" for v in values.values())
    rare = {unit: read(counts, n) for unit, read in RARE_UNITS.items() if unit in limits}
    cells, values = [*cells, *(f"  {v:.2f} {unit}" for unit, v in rare.items())], values | rare
    over = [f"  {unit} is over {limit}" for unit, limit in limits.items() if values[unit] > limit]
    print(f"{name:40}{n:10,}", *cells, *over, sep="", flush=True)
    return not over


if __name__ == "__main__":
    listed = (
        step,
        kernels,
        products,
        wide,
        solvers,
        linear,
        grids,
        spaces,
        outputs,
        networks,
        losses,
        error_bars,
    )
    groups = {group.__name__: group for group in listed}
    parser = argparse.ArgumentParser("python -m bench.gpu_cost", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(groups)}; all by default")
    names = parser.parse_args().names or groups
    if unknown := set(names) - set(groups):
        parser.error(f"no such group: {', '.join(unknown)}")
    print(f"Counts for an H100, from JAX {jax.__version__}")
    print(f"{'':40}{'n':>10}", *(f"{unit:>11}" for unit in UNITS), sep="")
    within = [print_row(*row) for name in names for row in groups[name]()]
    raise SystemExit(not all(within))
