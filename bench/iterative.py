"""Exact solves on all training rows of fold 0, to a residual of 1e-3, compilation included.

Both libraries get one Matérn 3/2 kernel, learned on 2,000 random rows. GPyTorch runs its own
preconditioned conjugate gradients, with blocks of the kernel from KeOps if that is installed.
"""

import importlib.util
import signal

import numpy as np

from bench.harness import (
    Result,
    compare,
    has_data,
    isolated,
    jax_in_float64,
    rmse,
    timed,
    torch_device,
    uci,
)

PEER_SECONDS = 150


def standardised(name):
    X, y, X_test, y_test = uci(name, 0)
    scale = lambda part, like: (part - like.mean(axis=0)) / like.std(axis=0)
    return scale(X, X), scale(y, y), scale(X_test, X), scale(y_test, y)


def learned(name):
    jax_in_float64()
    import jaxkern as jk

    X, y, *_ = standardised(name)
    rows = np.random.default_rng(0).choice(len(X), 2000, replace=False)
    model = jk.learn(1.0 * jk.matern(1.5, np.ones(X.shape[1])), X[rows], y[rows], progress=False)
    values = model.kernel.scale, model.kernel.kernel.lengthscale, model.penalty
    return Result(0.0, [np.asarray(value) for value in values])


def jaxkern(name, amplitude, lengthscale, penalty):
    jax_in_float64()
    import jaxkern as jk

    X, y, X_test, y_test = standardised(name)
    k, solver = (
        amplitude * jk.matern(1.5, lengthscale),
        jk.solvers.ConjugateGradient(tolerance=1e-3),
    )
    models = []

    def solve():
        models.append(jk.ridge(k, X, y, penalty, solver=solver))
        return models[0].predict(X_test)

    result, report = timed(solve, repeats=0), models[0].report
    result.note = (
        f"test RMSE {rmse(result.value, y_test):.4f}; residual {report.residual:.1e} in "
        f"{report.steps} steps; penalty / amplitude {penalty / amplitude:.1e}"
    )
    return result


def gpytorch(name, amplitude, lengthscale, penalty):
    import gpytorch as gpt
    import torch

    torch.set_default_dtype(torch.float64)
    torch.set_default_device(torch_device())
    X, y, X_test, y_test = standardised(name)
    X, y, X_test = (torch.tensor(part) for part in (X / lengthscale, y, X_test / lengthscale))
    family = gpt.kernels.keops if importlib.util.find_spec("pykeops") else gpt.kernels
    k = family.MaternKernel(1.5).initialize(lengthscale=1.0)
    steps = []

    def solve():
        system = k(X).evaluate_kernel().add_jitter(float(penalty / amplitude))
        multiply = system._matmul
        system._matmul = lambda v: (steps.append(1), multiply(v))[1]
        return (k(X_test, X) @ system.solve(y[:, None]))[:, 0].cpu()

    def give_up(*_):
        raise TimeoutError(f"stopped after {PEER_SECONDS} s and {len(steps)} steps")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PEER_SECONDS)
    with (
        torch.no_grad(),
        gpt.settings.cg_tolerance(1e-3),
        gpt.settings.max_preconditioner_size(100),
    ):
        result = timed(solve, repeats=0)
    result.note = f"test RMSE {rmse(result.value, y_test):.4f}; {len(steps)} steps"
    return result


def run(large, rate):
    if has_data("ConjugateGradient"):
        for name in "kin40k", "protein":
            contestants = {"jaxkern": jaxkern, "gpytorch": gpytorch}
            compare(
                f"ConjugateGradient on {name}", contestants, name, *isolated(learned, name).value
            )
