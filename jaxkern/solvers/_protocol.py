"""What `ridge` and the objectives ask of a solver."""

import abc
import math
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np

from jaxkern._kernel.base import Kernel
from jaxkern._linalg.factorization import InverseForm
from jaxkern._parameters.stored import replace
from jaxkern._points.frames import ColumnNames
from jaxkern._points.sets import Points, count, is_point_set, parts
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.mesh import Devices
from jaxkern._runtime.padding import may_use_host, standard_length, to_device
from jaxkern.solvers._diagnosis import singular_system
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._report import Report

# Past a thousand rows a solve outlasts its compilation. Below 64 it takes no time at all.
_FEWEST_ROWS, _MOST_ROWS_PADDED = 64, 1024


class Solver(eqx.Module):
    """The base of all solvers. Only `_factor` has to be defined."""

    _has_inverse_diagonal: ClassVar[bool] = False
    _is_padded: ClassVar[bool] = False  # If absent rows change nothing, and cost as little as any.
    _takes_all_queries: ClassVar[bool] = False  # If its posterior cuts them into blocks itself.
    _may_be_outdated: ClassVar[bool] = False  # If what `_configured` finds depends on the kernel.
    _vectors: ClassVar[int] = 1  # How many of length n a solve holds for each right side.
    _variance_failure: ClassVar[str] = (
        "The variance is NaN: the system is singular in the rounding of this device, as a loaded "
        "one can be. Solve again with model.kernel and a larger penalty."
    )

    @abc.abstractmethod
    def _factor(self, system: System) -> Factor:
        """Factor the matrix of `system`. This runs in compiled code."""

    def _gram(self, system: System) -> Gram:
        """K alone, for Newton's method, whose weights are about those of `system`."""
        return Gram(self, system)

    def _matched_to(self, columns: ColumnNames) -> Self:
        """This solver with any frame that it holds in the order of the training frame's columns."""
        return self

    def _configured(self, problem: Problem) -> Self:
        """This solver with its choices made. It refuses a problem that is too large for it."""
        return self

    def _is_outdated(self, configured: Kernel, problem: Problem) -> bool:
        """Whether the kernel of a concrete `problem` is far from the `configured` one."""
        return False

    def _kept(self) -> Self:
        """This solver as a model keeps it, without what serves only the rows in hand."""
        return self

    def _with_concrete_rows(self, posterior: Posterior, problem: Problem) -> Posterior:
        """`posterior`, with what a trace made tracers of, but the host must read to answer."""
        return posterior

    def _for_queries(self, posterior: Posterior, k: Kernel, Z: Points) -> Posterior:
        """`posterior`, with whatever the host can find out about `Z` before it is asked."""
        return posterior

    def _posterior(self, problem: Problem) -> Posterior:
        """Solve from Python. A solver may override this to stream rows or to show progress."""
        if (rows := self._padded(problem)) is problem:
            return _posterior(self, problem)
        padded: Any = _posterior(self, rows)
        posterior = padded.resized(problem.rows)
        return to_device(replace(posterior, weights=None) if problem.weights is None else posterior)

    def _refactor(
        self, system: System, inverse: InverseForm | None, start: Any = 0, added: int = 0
    ) -> Factor:
        """The factor of `system`, given what a model kept of it before rows were `added`.

        They took the place of absent ones, from `start` on.
        """
        return self._factor(system)

    def _padded(self, problem: Problem) -> Problem:
        """`problem` with the absent rows that let it share programs, if it can have them."""
        if not (self._pads(problem.points) and may_use_host((self, problem))):
            return problem
        return problem.padded(self._padded_rows(problem.points))

    def _pads(self, points: Points) -> bool:
        is_small = count(points) <= _MOST_ROWS_PADDED
        return self._is_padded and is_small and not any(map(is_point_set, parts(points)))

    def _padded_rows(self, points: Points) -> int:
        """The rows that a problem is padded to, so that problems of many sizes share a program."""
        rows = count(points)
        return (
            max(_FEWEST_ROWS, standard_length(rows, 2 * _FEWEST_ROWS))
            if self._pads(points)
            else rows
        )

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        """Warn if rounding has spoiled what a concrete solve gave."""

    def _failure(self, problem: Problem, report: Report) -> str:
        """Why the solve of a concrete problem failed, and what to try."""
        return singular_system(problem)

    def _dense_bytes(self, problem: Problem | System) -> float:
        """The memory needed to make a factor that a model keeps; 0 if it keeps none."""
        return 0

    def _least_penalty(self, rows: int, dtype: np.dtype) -> float:
        """The penalty, over the mean prior variance, below which rounding takes its place.

        Rounding each entry of K moves its eigenvalues by about √n eps of that variance.
        """
        return 2 * math.sqrt(rows) * float(np.finfo(dtype).eps)

    @property
    def _is_learned(self) -> bool:
        """Whether `learn` moves the floating arrays of this solver."""
        return False

    @property
    def _devices(self) -> Devices:
        return Devices(vars(self).get("mesh"))

    def __hash__(self) -> int:
        return id(self)

    def __getstate__(self) -> dict[str, Any]:
        """A mesh belongs to one machine, so a pickle drops it, as `save` does."""
        return {name: None if name == "mesh" else value for name, value in vars(self).items()}

    def __deepcopy__(self, memo: Any = None) -> Self:
        """A solver is immutable, so its copy can be itself, with its mesh."""
        return self

    __copy__ = __deepcopy__


@compiled
def _posterior(solver: Solver, problem: Problem) -> Posterior:
    return solver._factor(problem.system()).posterior()
