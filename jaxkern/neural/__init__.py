"""The kernels of neural networks: infinitely wide ones from their layers, and finite ones."""

from jaxkern.neural._activations import erf, relu
from jaxkern.neural._hermite import activation
from jaxkern.neural._linear import conv, dense, flatten, global_pool, pool, residual
from jaxkern.neural._tangent import tangent
from jaxkern.neural._wide import nngp, ntk

__all__ = [
    "activation",
    "conv",
    "dense",
    "erf",
    "flatten",
    "global_pool",
    "nngp",
    "ntk",
    "pool",
    "relu",
    "residual",
    "tangent",
]
