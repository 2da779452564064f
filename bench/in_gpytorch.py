"""GPyTorch's part in `bench.gpu_check`. Each function takes tensors, and is exact."""

import contextlib

_NUMBERS_PER_BLOCK = 2**26


def _gaussian(scales):
    import gpytorch
    import torch

    positive = gpytorch.constraints.Positive(torch.exp, torch.log)
    k = gpytorch.kernels.RBFKernel(len(scales), lengthscale_constraint=positive)
    return k.to(scales.device).initialize(lengthscale=scales)


@contextlib.contextmanager
def _by_cholesky():
    import gpytorch

    with gpytorch.settings.fast_computations(False, False, False):
        yield


def _blocks(rows, width):
    return rows.split(max(1, _NUMBERS_PER_BLOCK // width))


def step(noise, scales, X, y):
    import gpytorch
    import torch

    with _by_cholesky():
        k = _gaussian(scales)
        normal = gpytorch.distributions.MultivariateNormal(0 * y, k(X).add_jitter(noise))
        (gradient,) = torch.autograd.grad(value := -normal.log_prob(y), k.raw_lengthscale)
    return value.detach(), gradient[0] / scales


def predict(noise, scales, X, y, Z):
    import torch

    with _by_cholesky(), torch.no_grad():
        coefficients = (k := _gaussian(scales))(X).add_jitter(noise).solve(y)
        return torch.cat([k(rows, X) @ coefficients for rows in _blocks(Z, len(X))])


def variance(noise, scales, X, y, Z):
    import torch

    with _by_cholesky(), torch.no_grad():
        root = (k := _gaussian(scales))(X).add_jitter(noise).cholesky()
        white = (root.solve(k(X, rows).to_dense()) for rows in _blocks(Z, len(X)))
        return torch.cat([1 - (part**2).sum(0) for part in white])


def product(length, is_rough, X, Z, v):
    import gpytorch
    import torch

    k = gpytorch.kernels.MaternKernel(0.5) if is_rough else gpytorch.kernels.RBFKernel()
    k = k.to(X.device).initialize(lengthscale=length)
    with torch.no_grad():
        return torch.cat([k(rows, Z) @ v for rows in _blocks(X, len(Z))])
