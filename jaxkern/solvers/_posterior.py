"""The solution of a ridge problem, and the Gaussian process posterior around it.

The formulas are those of Rasmussen and Williams (2006), section 2.2.
"""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.spectral import require_eigh, square_root
from jaxkern._measurements.evaluation import gram_diagonal, gram_matrix, gram_product
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import device_in_use, sized
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.memory import Area, require_memory
from jaxkern.features._explicit import feature_matrix
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._report import Report

Factorize: TypeAlias = Callable[[System], Factor]

_CPU_NUMBERS_PER_BLOCK, _MOST_QUERIES_PER_BLOCK = 2**23, 2**14


_RESOLUTION = 1.5  # In eps of the prior variance.
# It marks a field with an entry for each row of the data, in which that of an absent row is 0.
BY_ROW = {"by_row": True}


class Posterior(eqx.Module):
    """What a solve found. It holds no data: each method is given the system that was solved.

    The methods run in compiled code, in the working dtype. Those for covariances need `prepared`.
    """

    report: Report
    factor: Factor | None = eqx.field(default=None, kw_only=True)  # It may be dropped to save room.

    needs_rows: ClassVar[bool] = True
    feature_weights: ClassVar[Any] = None
    trend_weights: ClassVar[Any] = None
    centres: ClassVar[Points] = None  # The points of its expansion, if they are not the rows.

    @property
    @abc.abstractmethod
    def numbers_per_query(self) -> int:
        """About how many numbers `variance` holds for each new point."""

    @abc.abstractmethod
    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]: ...

    @abc.abstractmethod
    def variance(self, system: System, Z: Points) -> Float[Array, "m ..."]: ...

    @abc.abstractmethod
    def covariance(self, system: System, Z: Points) -> Float[Array, "m m ..."]: ...

    @abc.abstractmethod
    def expansion(self, system: System) -> Float[Array, "n q"]:
        """The coefficients of the mean, as a sum of kernels."""

    @abc.abstractmethod
    def paths(
        self, system: System, prior: Kernel, weights: Float[Array, "p draws"], key: PRNGKeyArray
    ) -> tuple[Float[Array, "r q"], Float[Array, "r draws"]]:
        """The mean, and draws less the mean, from prior draws that weigh the features of `prior`.

        A column holds any coefficients of an expansion, and then the weights of those features.
        """

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        """Samples less the posterior mean, of shape `(m, draws)`."""
        return normal_draws(self.covariance(system, Z), draws, key)

    @classmethod
    def means(cls, parts: Sequence[Any], systems: Sequence[System], Z: Points) -> Array:
        """Side by side, those of posteriors of this class whose systems have the same points."""
        return jnp.hstack([part.mean(own, Z) for part, own in zip(parts, systems, strict=True)])

    def prepared(self, factorize: Factorize, system: System) -> Self:
        """With whatever its covariance needs that may be too large to keep."""
        return self

    def with_factor(self, factorize: Factorize, system: System) -> Self:
        if self.factor is not None:
            return self
        return replace(self, factor=(factor := factorize(system)).kept() or factor)

    def factor_of(self, system: System) -> Factor:
        return replace(self.factor, system=system)

    def fail_unless(self, condition: Any) -> Self:
        return replace(self, report=self.report.fail_unless(condition))


class ExpansionPosterior(Posterior):
    """The function Σᵢ coefficients[i] k(points[i], ·), and the covariance around it."""

    coefficients: eqx.AbstractVar[Float[Array, "n q"]]

    @abc.abstractmethod
    def explained(self, system: System, Z: Points) -> tuple[Array, Array]:
        """Two matrices such that `left.T @ right` is the prior covariance less the posterior."""

    @property
    def numbers_per_query(self) -> int:
        return len(self.coefficients)

    def expansion(self, system: System) -> Float[Array, "n q"]:
        return self.coefficients

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        points = system.points if self.centres is None else self.centres
        return gram_product(system.kernel, Z, points, self.coefficients)

    @classmethod
    def means(cls, parts: Sequence[Any], systems: Sequence[System], Z: Points) -> Array:
        """One pass over the kernel serves them all."""
        coefficients = jnp.hstack([part.coefficients for part in parts])
        return replace(parts[0], coefficients=coefficients).mean(systems[0], Z)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        explained = lambda block: jnp.sum(math.prod(self.explained(system, block)), axis=0)
        prior = gram_diagonal(system.kernel, Z, system.dtype)
        left = prior - by_query_blocks(explained, Z, self.numbers_per_query, system.dtype)
        return resolved(left, prior, system)

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m"]:
        m = count(Z)
        require_joint(m * (3 * m + 2 * self.numbers_per_query), system.dtype, m)
        left, right = self.explained(system, Z)
        return gram_matrix(system.kernel, Z, None, system.dtype) - dot(left.T, right)


class ExactPosterior(ExpansionPosterior):
    """The posterior under any factor. It has a coefficient for each row."""

    coefficients: Float[Array, "n q"] = eqx.field(metadata=BY_ROW)

    @classmethod
    def of(cls, factor: Factor, solution: tuple[Array, Report] | None = None) -> Self:
        x, report = solution or factor.solve_and_report(factor.system.right_side())
        coefficients = poisoned(factor.system.root_weights()[:, None] * x, report.ok)
        return cls(report, coefficients, factor=factor.kept())

    def prepared(self, factorize: Factorize, system: System) -> Self:
        return self.with_factor(factorize, system)

    def explained(self, system: System, Z: Points) -> tuple[Array, Array]:
        return self.factor_of(system).inverse_form_factors(weighted_covariances(system, Z))

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        values = dot(feature_matrix(prior, system.points, system.dtype), weights)
        roots = system.root_weights()[:, None]
        noise = jax.random.normal(key, values.shape, system.dtype)
        observed = roots * values + safe_sqrt(system.penalties(0.0))[:, None] * noise
        fitted = roots * self.factor_of(system).solve(observed)
        mean = jnp.pad(self.coefficients, [(0, len(weights)), (0, 0)])
        return mean, jnp.vstack([-fitted, weights])


def weighted_covariances(system: System, Z: Points) -> Float[Array, "n m"]:
    """S k(X, Z)."""
    cross = gram_matrix(system.kernel, Z, system.points, system.dtype)
    return (cross * system.root_weights()[None, :]).T


def without_factors(posterior: Posterior) -> Posterior:
    """In O(n) memory. Each variance then factorises again."""
    is_factor = lambda node: isinstance(node, Factor)
    without = lambda node: None if is_factor(node) else node
    return jax.tree.map(without, posterior, is_leaf=is_factor)


def resolved(left: Float[Array, " m"], prior: Float[Array, " m"], system: System) -> Array:
    """Noise leaves some variance everywhere, even where a subtraction cannot resolve it."""
    rounding = _RESOLUTION * float(jnp.finfo(left.dtype).eps) * prior
    least = jnp.minimum(rounding, system.penalty.min())
    return left + jax.lax.stop_gradient(jnp.maximum(least - left, 0))


def by_query_blocks(fn: Callable[[Points], Array], Z: Points, numbers: int, dtype: Any) -> Array:
    """`fn` of blocks of the points, each of which needs so many `numbers`.

    Wide blocks use the device well, and for an iterative solver they share its products.
    """
    affordable = int(device_in_use().budget / (4 * numbers * dtype.itemsize))
    areas = _CPU_NUMBERS_PER_BLOCK, Area.of(dtype.itemsize).accelerator
    cpu, accelerator = (max(256, area // numbers) for area in areas)
    work = lambda size: map_blocks(lambda rows: fn(take(Z, rows)), count(Z), size)
    most = min(_MOST_QUERIES_PER_BLOCK, affordable, count(Z))
    return sized(work, cpu=cpu, accelerator=accelerator, most=most)


def normal_draws(covariance: Float[Array, "m m"], draws: int, key: PRNGKeyArray) -> Array:
    m, dtype = len(covariance), covariance.dtype
    require_joint(6 * m * m, dtype, m)
    require_eigh(m, "Draw at fewer points, or use sample_paths.")
    return dot(square_root(covariance), jax.random.normal(key, (m, draws), dtype))


def require_joint(numbers: int, dtype: np.dtype, points: int) -> None:
    advice = "Ask for fewer at once, or use variance(X), which works in blocks."
    require_memory(numbers * dtype.itemsize, f"The covariance of {points:,} points", advice)
