"""The solver: its options, and when its neighbours are searched for."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxkern._kernel.base import Kernel
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._points.precision import cast, or_use_float64, owned
from jaxkern._points.sets import Points, take
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import checked_mesh
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._diagnosis import NOT_A_KERNEL, repeated_rows
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report
from jaxkern.solvers._vecchia.factor import VecchiaFactor, factor_values
from jaxkern.solvers._vecchia.gram import VecchiaGram
from jaxkern.solvers._vecchia.landmarks import count_landmarks
from jaxkern.solvers._vecchia.metric import coordinates, squared_distances
from jaxkern.solvers._vecchia.posterior import VecchiaPosterior
from jaxkern.solvers._vecchia.search import Neighbourhoods, Search

_ROWS_COMPARED = 128
_LARGEST_STRETCH = 1.5  # Of one direction against another. Up to here most neighbours stay.


class Vecchia(Solver):
    """An approximation in O(n) time and memory, for rough functions of a few columns.

    The likelihood conditions each row on its nearest earlier rows, in a random order. A prediction
    comes from its nearest rows and from up to 256 landmarks, which carry the long range. It takes
    any kernel, and with `neighbors` of n − 1 it is exact. A prediction is not a weighted sum
    of kernels at the rows, so the model has no `coefficients`, `function` or `sample_paths`.

    Nearness is measured in the kernel's lengthscales, and `learn` searches again as they move. A
    tree finds the neighbours of concrete vectors. Traced points, and those of other kinds, are
    compared in all pairs.

    Args:
        neighbors: How many rows each is conditioned on. Time grows as its square or cube.
        key: The source of the order.
        mesh: A `jax.sharding.Mesh` over whose devices and hosts the rows are split.

    >>> X = np.random.default_rng(0).uniform(0, 4, (400, 2))
    >>> solver = jk.solvers.Vecchia(10)
    >>> model = jk.ridge(jk.matern(1.5, 2.0), X, np.sin(X).sum(axis=1), 1e-3, solver=solver)
    >>> round(float(model([np.pi / 2, np.pi / 2])), 1), model.report.exact
    (2.0, False)
    """

    neighbors: int = eqx.field(static=True)
    _key: PRNGKeyArray | None
    mesh: Mesh | None = eqx.field(static=True)
    _neighbourhoods: Neighbourhoods | None = None  # Those of the problem in hand.

    _has_inverse_diagonal = True
    _takes_all_queries = True
    _may_be_outdated = True

    def __init__(
        self, neighbors: int = 30, *, key: PRNGKeyArray | None = None, mesh: Mesh | None = None
    ):
        self.neighbors = whole_number(neighbors, "neighbors", 1)
        self._key, self.mesh, self._neighbourhoods = key, checked_mesh(mesh), None

    def __repr__(self) -> str:
        return call("Vecchia", self.neighbors, **({} if self.mesh is None else {"mesh": self.mesh}))

    def _configured(self, problem: Problem) -> Self:
        """Where no tree can search, as in a user's objective, the neighbours in hand stay."""
        n, size = problem.rows, min(self.neighbors + 1, problem.rows)
        numbers = n * (2 * count_landmarks(n, problem.dtype) + 8 * size) + 16 * size**2
        require_memory(
            numbers * problem.dtype.itemsize,
            f"Vecchia with {size - 1:,} neighbours on {n:,} rows",
            "Use fewer neighbors, or jk.solvers.Nystrom(centers).",
            problem,
        )
        search = Search(problem.kernel, problem.points, problem.weights, problem.dtype, True)
        found = search.among_rows(self.neighbors, self._key)
        return self if found is None else replace(self, _neighbourhoods=found)

    def _kept(self) -> Self:
        return replace(self, _neighbourhoods=None)

    def _is_outdated(self, configured: Kernel, problem: Problem) -> bool:
        if self._neighbourhoods is None:
            return False
        order = np.asarray(self._neighbourhoods.order)[:_ROWS_COMPARED]
        X = cast(take(problem.points, order), problem.dtype)
        old, new = (
            coordinates(cast(k, problem.dtype), X, problem.dtype)
            for k in (configured, problem.kernel)
        )
        if old is None or new is None:
            return False
        before, after = (np.asarray(squared_distances(part, part)) for part in (old, new))
        ratios = after[before > 0] / before[before > 0]
        return bool(ratios.size) and np.quantile(ratios, 0.98) > _LARGEST_STRETCH**2 * np.quantile(
            ratios, 0.02
        )

    def _with_concrete_rows(self, posterior: Posterior, problem: Problem) -> Posterior:
        """Under a loss the weights are Newton's, and the tree could not tell the absent rows."""
        rows = {"points": problem.points}
        if problem.weights is not None:
            if problem.loss is not None:
                return posterior
            rows["weights"] = problem.weights
        if is_concrete(posterior.points) or not is_concrete(rows):
            return posterior
        with jax.ensure_compile_time_eval():
            rows = owned(cast(rows, problem.dtype))
        return _changed(posterior, lambda own: replace(own, **rows))

    def _for_queries(self, posterior: Posterior, k: Kernel, Z: Points) -> Posterior:
        return _changed(posterior, lambda own: own.facing(k, Z))

    def _factor(self, system: System) -> VecchiaFactor:
        near = self._neighbourhoods_of(system)
        return VecchiaFactor(
            system, self._kept(), near, factor_values(system, near.rows, self._devices)
        )

    def _gram(self, system: System) -> Gram:
        return VecchiaGram.of(
            replace(self, _neighbourhoods=self._neighbourhoods_of(system)), system
        )

    def _neighbourhoods_of(self, system: System) -> Any:
        if self._neighbourhoods is not None and len(self._neighbourhoods.order) == system.rows:
            return self._neighbourhoods
        search = Search(system.kernel, system.points, system.weights, system.dtype, False)
        return search.among_rows(self.neighbors, self._key)

    def _least_penalty(self, rows: int, dtype: np.dtype) -> float:
        """Only the matrices of the neighbourhoods are factored."""
        return 4 * min(self.neighbors + 1, rows) * float(
            np.finfo(dtype).eps
        ) + super()._least_penalty(rows, dtype)

    def _failure(self, problem: Problem, report: Report) -> str:
        pair = repeated_rows(problem)
        cause = f" X has repeated rows, such as {pair[0]} and {pair[1]}." if pair else ""
        return (
            f"The matrix of some row and its neighbours is singular or not positive definite in "
            f"{problem.dtype}.{cause} Raise the penalty{or_use_float64(problem.dtype)}. "
            f"{NOT_A_KERNEL}"
        )


def _changed(posterior: Posterior, change: Callable[[VecchiaPosterior], Posterior]) -> Posterior:
    """A trend or a loss wraps the solver's own posterior."""
    is_own = lambda node: isinstance(node, VecchiaPosterior)
    return jax.tree.map(lambda p: change(p) if is_own(p) else p, posterior, is_leaf=is_own)
