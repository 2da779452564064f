"""Observed gradients, in float64: the Gram matrix of a Gaussian kernel, and a force field."""

import contextlib
import pathlib
import runpy
import sys
import tempfile

import numpy as np

from bench.harness import DATA, compare, has_data, jax_in_float64, timed, torch_device

LENGTHSCALE = 2.0
EVERY = 97  # Only these rows come back to be compared, so that no copy of the matrix is timed.


def data(rows, columns):
    return np.random.default_rng(0).uniform(size=(rows, columns))


def jaxkern(rows, columns):
    jax = jax_in_float64()
    import jaxkern as jk

    known = jk.at(data(rows, columns), lambda u, x: jax.numpy.append(u(x), jax.grad(u)(x)))
    return timed(lambda: jk.gram(jk.gaussian(LENGTHSCALE), known)[::EVERY], 5)


def gpytorch(rows, columns):
    import torch
    from gpytorch.kernels import RBFKernelGrad

    X = torch.tensor(data(rows, columns), device=torch_device())
    k = RBFKernelGrad().double().to(X.device)
    k.lengthscale = LENGTHSCALE
    with torch.no_grad():
        return timed(lambda: k(X).to_dense()[::EVERY].cpu(), 5)


def run(large, rate):
    rows, columns = 1000 if large else 300, 20
    title = f"Gram matrix of values and gradients, n = {rows:,}, d = {columns}"
    compare(title, {"jaxkern": jaxkern, "gpytorch": gpytorch}, rows, columns, tolerance=1e-7)


def force_field():
    script = pathlib.Path(__file__).resolve().parents[1] / "examples" / "force_field.py"
    tables = (DATA.resolve() / f"molecules/ethanol_{part}.csv.gz" for part in ("train", "test"))
    sys.argv[1:] = map(str, tables)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return timed(lambda: runpy.run_path(str(script))["error"], repeats=0)


def run_force_field(large, rate):
    title = "The force field example on ethanol, with its imports, compilation and picture"
    if has_data(title):
        compare(title, {"jaxkern": force_field})
