"""What a model answers: predictions, variances, covariances and samples, and its weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.problem import Problem, mean_values
from jaxkern._data.system import System
from jaxkern._errors import PrecisionWarning, SolveError, warn
from jaxkern._inference.laplace.skew import CorrectedPosterior
from jaxkern._measurements.evaluation import gram_diagonal, gram_product
from jaxkern._measurements.gram import diagonal, finite
from jaxkern._measurements.sets import example_points, outputs_of
from jaxkern._points.grid import Grid
from jaxkern._points.precision import all_finite, cast, keeping, or_use_float64
from jaxkern._points.sets import (
    Point,
    Points,
    conform,
    count,
    expanded,
    is_point_set,
    parts,
    singleton,
    take,
)
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import devices_of
from jaxkern._runtime.padding import may_use_host, resized, standard_length, to_device
from jaxkern._runtime.tracing import is_concrete
from jaxkern._trends.basis import PolynomialTrend
from jaxkern.solvers._posterior import Posterior, require_joint, without_factors
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._vecchia.solver import with_neighbours

_FEWEST_QUERIES, _COARSELY_PADDED = 16, 256
_FEWEST_ROUNDINGS = 30  # A variance errs by up to a tenth as many roundings of the prior's.
# Up to the first the answer takes no time at all, and past the second it outlasts its compilation.
_FEW_NUMBERS, _MOST_NUMBERS_PADDED = 2**22, 2**24


class Solved(NamedTuple):
    """What compiled code needs of a model. Nothing else in it is a reason to compile again."""

    problem: Problem
    solver: Solver
    posterior: Posterior
    units: Float[Array, " q"]  # The prior deviation of each output, over the kernel's.
    outputs: tuple[int, ...]  # The shape of one target.

    @property
    def points(self) -> Points:
        """Those of its expansion, with any padding."""
        return self.problem.points if self.posterior.centres is None else self.posterior.centres

    def prepared(self) -> tuple[Any, System]:
        system = self.problem.system()
        return self.posterior.prepared(self.solver.factor, system), system


def answer(question: Callable[..., Array], solved: Solved, Z: Points, *arguments: Any) -> Array:
    """One of the questions below, compiled. Where the values are concrete, a failure raises."""
    Z = Z if isinstance(solved.points, Grid) else expanded(Z)
    m, k, report = count(Z), solved.problem.kernel, solved.posterior.report
    # Samples at more points would be other samples.
    may_pad = question is not sample and may_use_host((solved, Z))
    numbers = solved.posterior.numbers_per_query + m * (question is covariance)
    size = _padded_length(m, numbers) if may_pad and not any(map(is_point_set, parts(Z))) else m
    asked = devices_of(solved.solver).place(Z if size == m else resized(Z, size))
    posterior, is_joint = solved.posterior, question is sample
    if question is not noise:
        posterior = with_neighbours(solved.solver, posterior, solved.problem, asked, is_joint)
    own = solved._replace(
        posterior=without_factors(posterior)
        if question in (predict, posterior_mean, noise)
        else posterior
    )
    values = _ask(question, own, asked, *arguments)
    if size > m:
        values = np.asarray(values)[(slice(m),) * (1 + (question is covariance))]
    if is_concrete((values, report)) and not report.ok:
        warn("This model's solve failed inside a trace, so its values are NaN.", RuntimeWarning)
        return to_device(values)
    if question is not predict and is_concrete(values) and not all_finite(values):
        answer(predict, solved, Z)  # These raise if the points are to blame.
        diagonal(k, Z)
        raise SolveError(f"The variance is NaN. {variance_failure(solved.problem.dtype)}")
    return to_device(finite(values, k, X=Z))


def variance_failure(dtype: np.dtype) -> str:
    return (
        "Conjugate gradients did not converge, or the system is singular in the rounding of this "
        "device, as a loaded one can be. Solve again with model.kernel, and more max_steps or a "
        f"larger penalty{or_use_float64(dtype)}."
    )


def _padded_length(m: int, numbers: int) -> int:
    power_of_four = max(_FEWEST_QUERIES, 4 ** (((m - 1).bit_length() + 1) // 2))
    if power_of_four * numbers <= _FEW_NUMBERS:
        return power_of_four
    return standard_length(m, _COARSELY_PADDED) if m * numbers <= _MOST_NUMBERS_PADDED else m


@compiled
def _ask(question: Callable[..., Any], solved: Solved, *arguments: Any) -> Any:
    solved, arguments = cast((solved, arguments), solved.problem.dtype)
    values = question(solved, *arguments)
    if values is None:
        return None
    return poisoned(values if solved.outputs else values[..., 0], solved.posterior.report.ok)


def read(question: Callable[[Solved], Any], solved: Solved) -> Any:
    """A question about the weights of a model, or of a batch of models from `vmap`."""
    ask = lambda solved: _ask(question, solved)
    for _ in solved.posterior.report.ok.shape:
        ask = eqx.filter_vmap(ask)
    with keeping(solved.problem.dtype):
        return ask(solved._replace(posterior=without_factors(solved.posterior)))


def coefficients(solved: Solved) -> Float[Array, "n q"]:
    return solved.posterior.expansion(solved.problem.system())


def feature_weights(solved: Solved) -> Float[Array, "p q"] | None:
    return solved.posterior.feature_weights


def trend_weights(solved: Solved) -> Float[Array, "p ... q"]:
    """Those of the user's functions, beside an expansion in the user's kernel."""
    trend: Any = solved.problem.trend
    raw = trend.raw_weights(solved.posterior.trend_weights)
    if (
        isinstance(trend, PolynomialTrend)
        and trend.nodes is not None
        and solved.posterior.report.exact
    ):
        nodes = take(trend.nodes, jnp.arange(len(trend.cardinal.mix)))
        at_nodes = gram_product(solved.problem.kernel, nodes, solved.points, coefficients(solved))
        raw = raw.at[: len(at_nodes)].add(-trend.cardinal.raw_weights(at_nodes))
    return raw.reshape(-1, *outputs_of(solved.points), raw.shape[1])


def predict(solved: Solved, Z: Points) -> Float[Array, "m q"]:
    values, mean = solved.posterior.mean(solved.problem.system(), Z), solved.problem.mean.value

    def as_in_training(x: Point) -> Array:
        """On a line, a measurement may read at scalars where the training rows had vectors."""
        return mean(take(conform(singleton(x), example_points(solved.points), "X", "training"), 0))

    own = as_in_training if callable(mean) and is_point_set(Z) else mean
    return values + mean_values(own, Z, values.shape[1], values.dtype)


def posterior_mean(solved: Solved, Z: Points) -> Float[Array, "m q"]:
    """The centre of the variances and the samples. Under a likelihood it is not the mode."""
    posterior = solved.posterior
    own = posterior.corrected if isinstance(posterior, CorrectedPosterior) else posterior
    return predict(solved._replace(posterior=own), Z)


def variance(solved: Solved, Z: Points) -> Float[Array, "m q"]:
    posterior, system = solved.prepared()
    values = posterior.variance(system, Z).reshape(count(Z), -1)
    return (values - _rounding(values)) * solved.units[None, :] ** 2


def variance_and_prior(solved: Solved, Z: Points) -> Float[Array, "m 2 q"]:
    """The prior variance is 0 if the posterior's is no difference from it, or may rightly be 0."""
    system, values = solved.problem.system(), variance(solved, Z)
    counts = jnp.all(solved.problem.penalty > 0) & (solved.posterior.feature_weights is None)
    prior = jnp.where(counts, gram_diagonal(system.kernel, Z, system.dtype), 0)
    return jnp.stack([values, prior[:, None] * solved.units[None, :] ** 2], axis=1)


def checked_variance(solved: Solved, Z: Points) -> Float[Array, "m ..."]:
    """`variance` from Python, which warns if rounding has taken its digits."""
    if not may_use_host((solved, Z)):
        return answer(variance, solved, Z)
    values, prior = np.moveaxis(np.asarray(answer(variance_and_prior, solved, Z)), 1, 0)
    if np.any(values < _FEWEST_ROUNDINGS * np.finfo(values.dtype).eps * prior):
        warn(
            f"Some variances are so far below the prior's that rounding in {values.dtype} may have "
            f"changed them by over a tenth. Raise the penalty{or_use_float64(values.dtype)}.",
            PrecisionWarning,
        )
    return to_device(values)


def noise(solved: Solved, Z: Points) -> Float[Array, "m q"]:
    penalties = jnp.asarray(solved.problem.noise.at(Z, solved.problem.dtype))
    return jnp.broadcast_to(penalties, (count(Z),))[:, None] * solved.units[None, :] ** 2


def point_covariances(solved: Solved, Z: Points) -> Float[Array, "m q q"]:
    """Those of coupled outputs."""
    posterior, system = solved.prepared()
    return posterior.point_covariances(system, Z)


def covariance(solved: Solved, Z: Points) -> Float[Array, "m m ..."]:
    """It is `(m, m, q)`, or `(m, m, q, q)` if the outputs are coupled."""
    posterior, system = solved.prepared()
    require_joint((2 + len(solved.units)) * count(Z) ** 2, system.dtype, count(Z))
    if (matrix := posterior.covariance(system, Z)).ndim == 4:
        return (matrix + matrix.transpose(1, 0, 3, 2)) / 2
    tidy = lambda matrix: (matrix + matrix.T) / 2 - jnp.diag(_rounding(jnp.diagonal(matrix)))
    return jax.vmap(tidy, 2, 2)(jnp.atleast_3d(matrix)) * solved.units[None, None, :] ** 2


def sample(solved: Solved, Z: Points, draws: int, key: PRNGKeyArray) -> Float[Array, "draws m q"]:
    (posterior, system), (m, q) = solved.prepared(), (mean := posterior_mean(solved, Z)).shape
    work, advice = f"Drawing {draws:,} samples at {m:,} points", "Ask for fewer at once."
    require_memory(3 * m * q * draws * system.dtype.itemsize, work, advice)
    centred = posterior.centred_samples(system, Z, draws * q, key).reshape(m, draws, q)
    return mean[None] + centred.swapaxes(0, 1) * solved.units[None, None]


def _rounding(variances: Array) -> Array:
    """What rounding has taken below 0. It is a constant, so the derivatives at 0 stay right."""
    return jax.lax.stop_gradient(jnp.minimum(variances, 0))
