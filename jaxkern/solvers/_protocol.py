"""What `ridge` and the objectives ask of a solver."""

import abc
import math
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np

from jaxkern._points.frames import ColumnNames
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.mesh import Devices
from jaxkern.solvers._diagnosis import singular_system
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._report import Report


class Solver(eqx.Module):
    """The base of all solvers. Only `_factor` has to be defined."""

    _has_inverse_diagonal: ClassVar[bool] = False
    _vectors: ClassVar[int] = 1  # How many of length n a solve holds for each right side.
    _variance_failure: ClassVar[str] = (
        "The variance is NaN: the system is singular in the rounding of this device, as a loaded "
        "one can be. Solve again with model.kernel and a larger penalty."
    )

    @abc.abstractmethod
    def _factor(self, system: System) -> Factor:
        """Factor the matrix of `system`. This runs in compiled code."""

    def _matched_to(self, columns: ColumnNames) -> Self:
        """This solver with any frame that it holds in the order of the training frame's columns."""
        return self

    def _configured(self, problem: Problem) -> Self:
        """This solver with its choices made. It refuses a problem that is too large for it."""
        return self

    def _posterior(self, problem: Problem) -> Posterior:
        """Solve from Python. A solver may override this to stream rows or to show progress."""
        return _posterior(self, problem)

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
