"""A kernel on a grid as a sum of products, each with one factor for each axis."""

import dataclasses
import itertools
from typing import TypeAlias

import numpy as np

from jaxkern._combinators.inputs import Selected, Tensor
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Product, Scaled
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._linalg.kronecker import Term
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.stored import replace
from jaxkern._points.grid import Grid
from jaxkern._points.sets import Points

Terms: TypeAlias = list[tuple[Kernel, ...]]


@dataclasses.dataclass(frozen=True)
class _Factors(Reading[Terms]):
    axes: int

    def __call__(self, k: Kernel) -> Terms:
        if isinstance(k, Tensor) and len(k.factors) != self.axes:
            raise InputError(
                f"tensor has {len(k.factors)} kernels, but the grid has {self.axes} axes. Give one "
                "for each, with jk.constant() for an axis that does not matter."
            )
        if isinstance(k, Selected) and isinstance(k.columns, int):
            own = k.map_set(tuple(range(self.axes)))
            return [tuple(k.kernel if axis == own else Constant() for axis in range(self.axes))]
        return super().__call__(k)

    def leaf(self, k: Kernel) -> Terms:
        if isinstance(k, Constant):
            return [(k,) * self.axes]
        raise InputError(
            f"{k} does not factor over the axes of the grid. Use jk.tensor with a kernel for each "
            "axis, or sums and multiples of such; or pass another solver, such as "
            "jk.solvers.Vecchia()."
        )

    def sum(self, k: Kernel, terms: list[Terms]) -> Terms:
        return list(itertools.chain(*terms))

    def product(self, k: Kernel, factors: list[Terms]) -> Terms:
        def joined(*kernels: Kernel) -> Kernel:
            own = tuple(k for k in kernels if not isinstance(k, Constant)) or kernels[:1]
            return own[0] if len(own) == 1 else Product(own)

        return [tuple(map(joined, *picks)) for picks in itertools.product(*factors)]

    def scaled(self, k: Scaled, inner: Terms) -> Terms:
        return [(replace(k, kernel=first), *rest) for first, *rest in inner]


def factored(k: Kernel, X: Points) -> Terms:
    """The terms of `k`, or the reason that it has none on the set `X`."""
    if not isinstance(X, Grid):
        raise InputError(
            "Kronecker needs points from jk.grid, which batches of rows are not. Pass a grid and "
            "no batch_size, or solver=None."
        )
    return _Factors(len(X.axes))(k)


def axis_grams(k: Kernel, X: Grid, Z: Points, dtype: np.dtype) -> list[Term]:
    """For each term, the Gram matrix of each part of the tuple `Z` with its axis, or the axes'."""
    gram = lambda k, x, z: (
        gram_matrix(k, x, None, dtype) if z is None else gram_matrix(k, z, x, dtype)
    )
    return [list(map(gram, term, X.axes, Z or [None] * len(term))) for term in factored(k, X)]
