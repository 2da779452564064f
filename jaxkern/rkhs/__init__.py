"""The Hilbert space of a kernel: its elements, its order, and distributions embedded in it."""

from jaxkern.rkhs._bounds import inclusion, power_function
from jaxkern.rkhs._elements import components, section, tensor
from jaxkern.rkhs._embeddings import hsic, mean_embedding, squared_mmd

__all__ = [
    "components",
    "hsic",
    "inclusion",
    "mean_embedding",
    "power_function",
    "section",
    "squared_mmd",
    "tensor",
]
