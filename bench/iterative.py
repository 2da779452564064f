"""Exact solves on all training rows of fold 0, to a residual of 1e-3, compilation included.

Both libraries get one Matérn 3/2 kernel, learned on 2,000 random rows. GPyTorch runs its own
preconditioned conjugate gradients, with blocks of the kernel from KeOps if that is installed. It
gets as many steps as fit in five minutes, and is judged by where it is then.
"""

import importlib.util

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

PEER_SECONDS = 300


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
    system = k(X).evaluate_kernel().add_jitter(float(penalty / amplitude))
    with torch.no_grad():
        (k(X[:2000]) @ y[:2000]).cpu()  # KeOps compiles here.
        product = timed(lambda: (system @ y).cpu(), repeats=0).seconds
    most_steps, solutions = max(1, min(1000, int(PEER_SECONDS / product))), []

    def solve():
        solutions.append(system.solve(y[:, None])[:, 0])
        return (k(X_test, X) @ solutions[0]).cpu()

    with (
        torch.no_grad(),
        gpt.settings.cg_tolerance(1e-3),
        gpt.settings.max_preconditioner_size(100),
        gpt.settings.max_cg_iterations(most_steps),
        gpt.settings.max_lanczos_quadrature_iterations(1),  # Unused, but may not exceed the steps.
    ):
        result = timed(solve, repeats=0)
        residual = (system @ solutions[0] - y).norm() / y.norm()
    result.note = (
        f"test RMSE {rmse(result.value, y_test):.4f}; residual {residual:.1e} in at most "
        f"{most_steps} steps of {product:.1f} s"
    )
    return result


def run(large, rate):
    if has_data("ConjugateGradient"):
        for name in "kin40k", "protein":
            contestants = {"jaxkern": jaxkern, "gpytorch": gpytorch}
            title, values = f"ConjugateGradient on {name}", isolated(learned, name).value
            compare(title, contestants, name, *values)
