"""A deep kernel on all rows of a large table, and the cost of one of its steps, in float32."""

import time

import numpy as np

from bench.harness import Result, compare, has_data, rmse, uci

STEPS, BATCH, CENTRES, WIDTH, FEATURES, RATE = 10_000, 256, 300, 256, 8, 3e-3


def standardised(name):
    X, y, Z, truth = uci(name, 0)
    scaled = lambda a, like: ((a - like.mean(axis=0)) / like.std(axis=0)).astype("f")
    return scaled(X, X), scaled(y, y), scaled(Z, X), scaled(truth, y)


def scored(seconds, mean, variance, truth):
    covered = np.mean((np.asarray(mean) - truth) ** 2 < 1.6449**2 * np.asarray(variance))
    return Result(seconds, note=f"RMSE {rmse(mean, truth):.4f}, 90% intervals cover {covered:.1%}")


def parts(columns, steps):
    import equinox as eqx
    import jax
    import optax

    network = eqx.nn.MLP(columns, FEATURES, WIDTH, 3, jax.nn.silu, key=jax.random.key(0))
    rate = optax.warmup_cosine_decay_schedule(0, RATE, steps // 20, steps)
    clipping = optax.clip_by_global_norm(BATCH)  # The objective is a sum over the batch.
    return network, optax.chain(clipping, optax.adamw(rate, weight_decay=0.01))


def jaxkern(name, seconds=None):
    import jaxkern as jk

    X, y, Z, truth = standardised(name)
    start, (network, optimizer) = time.perf_counter(), parts(X.shape[1], STEPS)
    options = {"optimizer": optimizer, "steps": STEPS, "batch_size": BATCH, "validation": 0.03}
    k = 1.0 * jk.warp(jk.matern(1.5), network)
    predictive = jk.learn(k, X, y, solver=jk.solvers.Nystrom(CENTRES), **options).predictive(Z)
    mean, variance = np.asarray(predictive.mean), np.asarray(predictive.variance)
    return scored(time.perf_counter() - start, mean, variance, truth)


def gpytorch(name, seconds):
    """A deep SVGP with the same network and optimizer, whose rate follows the clock."""
    import gpytorch as gp
    import torch

    X, y, Z, truth = map(torch.as_tensor, standardised(name))
    start, _ = time.perf_counter(), torch.manual_seed(0)
    sizes = [X.shape[1], WIDTH, WIDTH, WIDTH]
    hidden = [(torch.nn.Linear(n, WIDTH), torch.nn.SiLU()) for n in sizes[:-1]]
    network = torch.nn.Sequential(*sum(hidden, ()), torch.nn.Linear(WIDTH, FEATURES))

    class Head(gp.models.ApproximateGP):
        def __init__(self, centres):
            values = gp.variational.CholeskyVariationalDistribution(len(centres))
            super().__init__(gp.variational.VariationalStrategy(self, centres, values))
            self.mean, self.k = (
                gp.means.ZeroMean(),
                gp.kernels.ScaleKernel(gp.kernels.MaternKernel(1.5)),
            )

        def forward(self, features):
            return gp.distributions.MultivariateNormal(self.mean(features), self.k(features))

    head = Head(network(X[torch.randperm(len(X))[:CENTRES]]).detach())
    likelihood = gp.likelihoods.GaussianLikelihood()
    bound = gp.mlls.VariationalELBO(likelihood, head, len(X))
    groups = [{"params": network.parameters()}, {"params": bound.parameters(), "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, RATE, weight_decay=0.01)
    while (part := (time.perf_counter() - start) / seconds) < 1:
        # The variational parameters and the noise need larger steps than the network.
        for group, factor in zip(optimizer.param_groups, (1, 3), strict=True):
            group["lr"] = factor * RATE * min(20 * part, (1 + np.cos(np.pi * part)) / 2)
        rows = torch.randint(len(X), (BATCH,))
        optimizer.zero_grad()
        (-bound(head(network(X[rows])), y[rows])).backward()
        torch.nn.utils.clip_grad_norm_([*network.parameters(), *bound.parameters()], 1.0)
        optimizer.step()
    with torch.no_grad():
        predictive = likelihood.eval()(head.eval()(network(Z)))
        return scored(
            time.perf_counter() - start, predictive.mean, predictive.variance, truth.numpy()
        )


def run(large, rate):
    for name in ("kin40k", "pol") if has_data("A deep kernel") else ():
        ours = compare(f"A deep kernel on {name}", {"jaxkern": jaxkern}, name, runs=1)["jaxkern"]
        compare("A deep SVGP in the same time", {"gpytorch": gpytorch}, name, ours.seconds, runs=1)


def table():
    X = np.random.default_rng(0).normal(size=(20_000, 8)).astype("f")
    return X, np.sin(X[:, 0] * X[:, 1])


def step_of_learn():
    """Between two calls of the callback, once the first group has compiled."""
    import jaxkern as jk

    (X, y), (network, optimizer), seen = table(), parts(8, STEPS), []
    watch = lambda step: seen.append((time.perf_counter(), step.step)) or step.step > 1000
    k, options = 1.0 * jk.warp(jk.matern(1.5), network), {"steps": STEPS, "batch_size": BATCH}
    jk.learn(
        k, X, y, optimizer=optimizer, solver=jk.solvers.Nystrom(CENTRES), callback=watch, **options
    )
    seconds, steps = np.subtract(seen[-1], seen[0])
    return Result(1000 * seconds / steps)


def step_by_hand():
    import equinox as eqx
    import jax
    import jax.numpy as jnp
    from threadpoolctl import threadpool_limits

    (X, y), (network, optimizer) = map(jnp.asarray, table()), parts(8, STEPS)

    def objective(free, rows):
        network, logs = free
        scale, lengthscale, noise = jnp.exp(logs)
        z = jax.vmap(network)(X[rows]) / lengthscale
        norms = jnp.sum(z**2, axis=1)
        r = jnp.sqrt(3 * jnp.maximum(norms[:, None] + norms[None] - 2 * z @ z.T, 1e-12))
        lower = jnp.linalg.cholesky(scale * (1 + r) * jnp.exp(-r) + noise * jnp.eye(BATCH))
        white = jax.scipy.linalg.solve_triangular(lower, y[rows], lower=True)
        return white @ white / 2 + jnp.sum(jnp.log(jnp.diag(lower)))

    @eqx.filter_jit
    def step(free, state, number):
        rows = jax.random.randint(jax.random.fold_in(jax.random.key(0), number), BATCH, 0, len(X))
        updates, state = optimizer.update(eqx.filter_grad(objective)(free, rows), state, free)
        return eqx.apply_updates(free, updates), state, number + 1

    free = network, jnp.log(jnp.array([1, 1, 0.1]))
    carry = step(*step(free, optimizer.init(eqx.filter(free, eqx.is_array)), jnp.int32(0)))
    with threadpool_limits(1, "blas"):  # As learn has it, and the faster.
        start = jax.block_until_ready(carry) and time.perf_counter()
        for _ in range(1000):
            carry = step(*carry)
        return jax.block_until_ready(carry) and Result(time.perf_counter() - start)


def run_step(large, rate):
    compare(
        "1,000 steps on batches of 256; jax is by hand",
        {"jaxkern": step_of_learn, "jax": step_by_hand},
    )
