"""The solver: its options, and when its neighbours are searched for."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxkern._data.arguments import per_row
from jaxkern._data.flattening import flat_values
from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError, warn
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._measurements.gram import match_nodes
from jaxkern._measurements.outputs import for_kernel
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_points, whole_number
from jaxkern._points.frames import column_names
from jaxkern._points.precision import cast, or_use_float64, owned, working_dtype
from jaxkern._points.sets import Points, count, expanded, is_point_set, parts
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import checked_mesh, devices_of
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._diagnosis import NOT_A_KERNEL, repeats
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._vecchia.factor import VecchiaFactor, factor_values
from jaxkern.solvers._vecchia.gram import VecchiaGram
from jaxkern.solvers._vecchia.landmarks import count_landmarks
from jaxkern.solvers._vecchia.posterior import MOST_POINTS_DRAWN_JOINTLY, VecchiaPosterior
from jaxkern.solvers._vecchia.search import Neighbourhoods, NeighbourSearch


class Vecchia(Solver):
    """An approximation in O(n) time and memory, for rough functions of a few columns.

    The likelihood conditions each row on its nearest earlier rows, in a random order. A prediction
    comes from its nearest rows and from up to 256 landmarks, which carry the long range. It takes
    any kernel, and with `neighbors` of n − 1 it is exact. A prediction is not a weighted sum
    of kernels at the rows, so the model has no `coefficients`, `function` or `sample_paths`.
    At over 1,000 points, `sample` draws each given its nearest rows and nearest earlier points.

    Nearness is measured in the kernel's lengthscales, and `learn` searches again as they move. A
    tree finds the neighbours of concrete vectors. Under a trace, all pairs of up to 50,000 rows are
    compared instead, so call `prepare` outside it.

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
    mesh: Mesh | None = eqx.field(static=True, default=None)
    _neighbourhoods: Neighbourhoods | None = None  # Those of the problem in hand.
    _prepared: tuple[Any, ...] | None = None  # What `prepare` was given.

    def __init__(
        self, neighbors: int = 30, *, key: PRNGKeyArray | None = None, mesh: Mesh | None = None
    ):
        self.neighbors = whole_number(neighbors, "neighbors", 1)
        self._key, self.mesh = key, checked_mesh(mesh)
        self._neighbourhoods = self._prepared = None

    def __repr__(self) -> str:
        return call("Vecchia", self.neighbors, **({} if self.mesh is None else {"mesh": self.mesh}))

    def prepare(self, k: Kernel, X: Any, *, weights: Any = None) -> Self:
        k = match_nodes(require_kernel(k), column_names(X))
        points = owned(for_kernel(k, as_points(X)))
        given: tuple[Any, ...] = k, points
        if weights is not None:
            flat = flat_values(weights, "weights", points)
            given += (owned(per_row(flat, "weights", count(points))),)
        near = _prepared_search(given, working_dtype(points)).among_rows(self.neighbors, self._key)
        return to_device(replace(self, _neighbourhoods=near, _prepared=given))

    def configured(self, problem: Problem) -> Self:
        n, size = problem.rows, min(self.neighbors + 1, problem.rows)
        numbers = n * (2 * count_landmarks(n, problem.dtype) + 8 * size) + 16 * size**2
        require_memory(
            numbers * problem.dtype.itemsize,
            f"Vecchia with {size - 1:,} neighbours on {n:,} rows",
            "Use fewer neighbors, or jk.solvers.Nystrom(centers).",
            problem,
        )
        if self._prepared is not None:
            with jax.ensure_compile_time_eval():
                is_same = self._has_points(problem.points, problem.dtype)
            if is_concrete(is_same) and not is_same:
                raise InputError(
                    "This solver was prepared for other points than X. Prepare one for X, or pass "
                    f"jk.solvers.Vecchia({self.neighbors}). With a batch_size, prepare none."
                )
            if len(self._prepared) == 2 and len(problem.present_rows()) < n:
                warn(
                    "Rows of weight 0 take the places of neighbours in this prepared solver, which "
                    "makes it less accurate. Give prepare the weights too.",
                    UserWarning,
                )
            return self
        if not is_concrete(problem.points) and self._has_neighbours(n):
            return self  # They are those of `learn`, on their way through a user's objective.
        return replace(self, _neighbourhoods=_search(problem).among_rows(self.neighbors, self._key))

    def factor(self, system: System) -> VecchiaFactor:
        near = self._neighbourhoods_of(system)
        values = factor_values(system, near.rows, devices_of(self))
        is_same = self._has_points(system.points, system.dtype)
        return VecchiaFactor(system, near, poisoned(values, is_same))

    def gram(self, system: System) -> Gram:
        near = self._neighbourhoods_of(system)
        return VecchiaGram.of(replace(self, _neighbourhoods=near), system, near)

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        system = factor.system
        found = VecchiaPosterior.given(system, factor.neighbourhoods, devices_of(self))
        return found.fail_unless(self._has_points(system.points, system.dtype))

    def _has_neighbours(self, rows: int) -> bool:
        return self._neighbourhoods is not None and len(self._neighbourhoods.order) == rows

    def _neighbourhoods_of(self, system: System) -> Any:
        if self._has_neighbours(system.rows):
            return self._neighbourhoods
        return _search(system).among_rows(self.neighbors, self._key)

    def _has_points(self, X: Points, dtype: np.dtype) -> Any:
        """Whether these are the points that it was prepared for, if it was."""
        if self._prepared is None:
            return True
        sets = cast((self._prepared[1], expanded(X)), dtype)
        (own, layout), (given, other) = map(jax.tree.flatten, sets)
        if count(X) != count(self._prepared[1]) or layout != other:  # type: ignore[operator]
            # `learn` attaches counts to strings and graphs, once it has checked them here.
            return count(X) == count(self._prepared[1]) and any(map(is_point_set, parts(X)))
        return jnp.all(jnp.stack(list(map(jnp.array_equal, own, given))))

    def least_penalty(self, rows: int, dtype: np.dtype) -> float:
        """Only the matrices of the neighbourhoods are factored."""
        size = min(self.neighbors + 1, rows)
        return 4 * size * float(np.finfo(dtype).eps) + super().least_penalty(rows, dtype)

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            f"The matrix of some row and its neighbours is singular or not positive definite in "
            f"{problem.dtype}.{repeats(problem)} Raise the penalty{or_use_float64(problem.dtype)}. "
            f"{NOT_A_KERNEL}"
        )


def unprepared(solver: Solver) -> Solver:
    """`solver` without what serves only one set of rows."""
    is_own = isinstance(solver, Vecchia)
    return replace(solver, _neighbourhoods=None, _prepared=None) if is_own else solver


def as_kept(solver: Solver) -> Solver:
    """`solver` as a model keeps it: prepared only if the user prepared it."""
    return solver if isinstance(solver, Vecchia) and solver._prepared else unprepared(solver)


def may_be_outdated(solver: Solver) -> bool:
    return isinstance(solver, Vecchia) and solver._prepared is None


def is_outdated(solver: Any, problem: Problem) -> Bool[Array, ""]:
    """Whether the kernel of `problem` has moved far from that which found the neighbours."""
    return _search(problem).is_stretched_from(solver._neighbourhoods)


def with_neighbours(
    solver: Solver, posterior: Posterior, problem: Problem, Z: Points, is_drawn: bool
) -> Posterior:
    """`posterior`, ready for the points `Z`. A row has itself, so a point gets one more."""
    if not isinstance(solver, Vecchia):
        return posterior
    given = solver._prepared
    search = _prepared_search(given, problem.dtype) if given else _search(problem)
    nearest = search.around(Z, solver.neighbors + 1)
    is_own = lambda n: isinstance(n, VecchiaPosterior)
    among = None
    if is_drawn and count(Z) > MOST_POINTS_DRAWN_JOINTLY:
        among = search._replace(points=Z, weights=None).among_rows(solver.neighbors, solver._key)
    # A trend or a loss wraps the solver's own posterior.
    ready = lambda node: replace(node, nearest=nearest, among=among) if is_own(node) else node
    return jax.tree.map(ready, posterior, is_leaf=is_own)


def _prepared_search(given: tuple[Any, ...], dtype: np.dtype) -> NeighbourSearch:
    k, points, *weights = given
    return NeighbourSearch(k, points, weights[0] if weights else None, dtype)


def _search(rows: Problem | System) -> NeighbourSearch:
    return NeighbourSearch(rows.kernel, rows.points, rows.weights, rows.dtype)
