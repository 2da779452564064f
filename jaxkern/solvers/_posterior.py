"""The solution of a ridge problem, and the Gaussian process posterior around it.

The formulas are those of Rasmussen and Williams (2006), section 2.2.
"""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import Triangle
from jaxkern._linalg.factorization import InverseForm
from jaxkern._linalg.spectral import square_root
from jaxkern._measurements.evaluation import gram_diagonal, gram_matrix, gram_product
from jaxkern._measurements.sets import with_rows
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.padding import may_use_host, resized, to_device
from jaxkern._runtime.tracing import array_module
from jaxkern.solvers._problem import System
from jaxkern.solvers._report import Report

if TYPE_CHECKING:
    from jaxkern.solvers._protocol import Solver


class Posterior(eqx.Module):
    """The function Σᵢ coefficients[i] k(points[i], ·), and the covariance around it.

    Methods that take new points `Z` run in compiled code, in the working dtype.
    """

    points: Points
    coefficients: Any
    report: Report

    can_grow: ClassVar[bool] = True  # Whether `update` can do without the rows as they were given.

    def explained(self, k: Kernel, Z: Points) -> tuple[Float[Array, "r m"], Float[Array, "r m"]]:
        """Two matrices such that `left.T @ right` is the prior covariance less the posterior.

        A posterior that has its own `variance` and `covariance` need not define this.
        """
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        return self.report.residual.dtype

    @property
    def feature_weights(self) -> Float[Array, "p q"] | None:
        return None

    @property
    def trend_in_use(self) -> Any:
        return None

    @property
    def numbers_per_query(self) -> int:
        """About how many numbers `variance` holds for each new point."""
        return count(self.points)

    def numbers_in_covariance(self, queries: int) -> int:
        return queries * (3 * queries + 2 * self.numbers_per_query)

    def numbers_in_sampling(self, queries: int, draws: int) -> int:
        return self.numbers_in_covariance(queries) + 3 * queries * (queries + draws)

    def expansion(self, k: Kernel) -> Float[Array, "n q"]:
        """The coefficients, for a posterior that finds them only when asked."""
        return self.coefficients

    def path_coefficients(
        self, solver: "Solver", k: Kernel, prior: Array, key: PRNGKeyArray
    ) -> Array:
        """What turns draws from the prior, with these values at `points`, into centred paths."""
        raise NotImplementedError

    def uncertain_features(self, k: Kernel, Z: Points) -> Float[Array, "m p"] | None:
        """Under a solver of low rank, features whose weights are standard normal given the data."""
        return None

    def trend_weights(self, k: Kernel) -> Float[Array, "p q"] | None:
        return None

    def definite(self, k: Kernel) -> Kernel:
        """The kernel that was factored in place of `k`."""
        return k

    def resized(self, rows: int) -> Self:
        """With absent rows added or dropped at the end, under a solver that pads."""
        raise NotImplementedError

    def requiring(self, condition: Array) -> Self:
        """This posterior, failed unless `condition` holds."""
        coefficients = None if self.coefficients is None else poisoned(self.coefficients, condition)
        return replace(self, coefficients=coefficients, report=self.report._requiring(condition))

    def prepared(self, solver: "Solver", k: Kernel) -> Self:
        """This posterior with whatever its covariance needs that is too large to keep."""
        return self

    def lean(self) -> Self:
        """This posterior without the n × n arrays that `prepared` can make again."""
        return self

    def restored(self, solver: "Solver", k: Kernel) -> Self:
        """The inverse of `lean`, as far as memory allows. Call it from Python."""
        return self

    def mean(self, k: Kernel, Z: Points) -> Float[Array, "m q"]:
        return gram_product(k, Z, self.points, self.coefficients)

    def variance(self, k: Kernel, Z: Points) -> Float[Array, " m"]:
        left, right = self.explained(k, Z)
        return gram_diagonal(k, Z, self.dtype) - jnp.sum(left * right, axis=0)

    def covariance(self, k: Kernel, Z: Points) -> Float[Array, "m m"]:
        left, right = self.explained(k, Z)
        return gram_matrix(k, Z, None, self.dtype) - dot(left.T, right)

    def centred_samples(self, k: Kernel, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        """Samples less the posterior mean, of shape `(m, draws)`."""
        root = square_root(self.covariance(k, Z))
        return dot(root, jax.random.normal(key, (count(Z), draws), self.dtype))


class ExactPosterior(Posterior):
    """The posterior under any factor. It has a coefficient for each row, and keeps the system."""

    targets: Float[Array, "n q"]
    penalty: Float[Array, "*n"]
    weights: Float[Array, " n"] | None
    inverse: InverseForm | None = None
    used: Any = None  # How many rows are in use, if the rest are reserved.

    @classmethod
    def of(cls, system: System, x: Array, report: Report, inverse: InverseForm | None) -> Self:
        """From the solution `x` of the system."""
        coefficients = poisoned(system.root_weights()[:, None] * x, report.ok)
        rest = system.targets, system.penalty, system.weights
        return cls(system.points, coefficients, report, *rest, inverse)

    def system(self, k: Kernel) -> System:
        return System(cast(k, self.dtype), self.points, self.targets, self.penalty, self.weights)

    def prepared(self, solver: "Solver", k: Kernel) -> Self:
        if self.inverse is not None:
            return self
        require_memory(
            solver._dense_bytes(system := self.system(k)),
            f"The variance of a dense model of {system.rows:,} rows",
            "Solve again with model.kernel and jk.solvers.ConjugateGradient(). predict works.",
        )
        factor = solver._factor(system)
        return replace(self, inverse=factor.inverse_form() or factor)

    def resized(self, rows: int) -> Self:
        """With absent rows added or dropped at the end. Concrete arrays end on the host."""
        if rows == len(self.targets) and self.weights is not None:
            return self
        weights = np.ones(len(self.targets), self.dtype) if self.weights is None else self.weights
        points, penalty = with_rows(self.points, rows), resized(self.penalty, rows)
        zeroed = resized((self.coefficients, self.targets, weights), rows, 0)
        inverse = None
        if isinstance(
            self.inverse, Triangle
        ):  # The factor of an absent row is a 1 on the diagonal.
            xp = array_module(self.inverse)
            upper = xp.asarray(self.inverse.upper)[:rows, :rows]
            is_new = np.arange(rows) >= len(upper)
            inverse = Triangle(
                xp.pad(upper, (0, rows - len(upper))) + xp.diag(is_new.astype(self.dtype))
            )
        fields = dict(zip(("coefficients", "targets", "weights"), zeroed, strict=True))
        return replace(self, points=points, penalty=penalty, inverse=inverse, **fields)

    def path_coefficients(
        self, solver: "Solver", k: Kernel, prior: Array, key: PRNGKeyArray
    ) -> Array:
        system = self.system(k)
        roots, noise = (
            system.root_weights()[:, None],
            jax.random.normal(key, prior.shape, self.dtype),
        )
        observed = roots * prior + safe_sqrt(system.penalties(0.0))[:, None] * noise
        x, report = solver._refactor(system, self.inverse).solve(observed)
        return -poisoned(roots * x, report.ok)

    def lean(self) -> Self:
        return replace(self, inverse=None)

    def restored(self, solver: "Solver", k: Kernel) -> Self:
        is_batch = self.report.ok.ndim > 0  # From `vmap`.
        if is_batch or not 0 < solver._dense_bytes(self.system(k)) < device_in_use().budget:
            return self
        if not (solver._pads(self.points) and may_use_host(self)):
            return _prepared(self, solver, k)
        padded = _prepared(self.resized(solver._padded_rows(self.points)), solver, k)
        return replace(self, inverse=to_device(padded.resized(len(self.targets)).inverse))

    def explained(self, k: Kernel, Z: Points) -> tuple[Array, Array]:
        assert self.inverse is not None
        cross = gram_matrix(k, Z, self.points, self.dtype) * self.system(k).root_weights()[None, :]
        return self.inverse.halves(cross.T)


_prepared: Any = compiled(ExactPosterior.prepared)
