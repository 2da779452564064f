"""The factors of a system on a grid: direct where the noise is even, and iterative elsewhere."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.conjugate_gradient import ConjugateGradients, Operator
from jaxkern._linalg.derivatives import derivative_of
from jaxkern._linalg.factorization import relative_residual
from jaxkern._linalg.kronecker import (
    KroneckerSum,
    kronecker_product,
    total,
)
from jaxkern._linalg.log_determinant import log_det_ratio
from jaxkern._linalg.spectral import square_root
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import log
from jaxkern._runtime.device import by_platform
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.solvers._factor import (
    LARGEST_RESIDUAL,
    ImplicitFactor,
    variances_from_inverse,
)
from jaxkern.solvers._gram import Columns
from jaxkern.solvers._kronecker.gaps import Gaps
from jaxkern.solvers._report import Report

MOST_STEPS = 2000
# By the size of a float. K amplifies what an inner solve leaves, so that must be near rounding.
_INNER_TOLERANCE, _TOLERANCE, _ROUNDING_TOLERANCE = {4: 1e-6, 8: 1e-13}, {4: 1e-4, 8: 1e-9}, 1e-2
_PROBE_TOLERANCE = 1e-3
_USUAL_STEPS, _DRAWS = 50, 32
MOST_DENSE_ROWS = 2000  # Their exact determinant takes no longer than an estimate.


def has_even_noise(system: Any) -> bool:
    """Whether a system or a problem is known by its structure to have one noise for all rows."""
    return system.weights is None and not jnp.ndim(system.penalty)


class GridFactor(ImplicitFactor):
    """What both factors share. The shift of `matrix` is the noise, or else a typical one."""

    matrix: KroneckerSum
    probes: int = eqx.field(static=True)  # 0 if the log determinant is exact.

    @property
    def gaps(self) -> Gaps:
        return Gaps.of(self.matrix, self.system.points)

    def gram_times(self, v: Columns) -> Columns:
        X = self.system.points
        return X.gathered(self.matrix.multiply(X.scattered(v)))

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        x, report = (constant := stop_gradient(self))._solved(constant.system.right_side())
        return poisoned(_form(self, x), report.ok), self.log_det(), report

    def _solved(self, b: Columns) -> tuple[Columns, Report]:
        """By conjugate gradients, which take one step if the preconditioner's own solve is B's."""
        tolerance, inverse = _TOLERANCE[b.dtype.itemsize], self._preconditioner()
        # A column that has converged would cost the inner solve as much as any other.
        is_open = lambda r: jnp.linalg.norm(r, axis=0, keepdims=True) > tolerance
        precondition = lambda r: inverse(r * is_open(r))
        x, state = ConjugateGradients(self.multiply, precondition, b, tolerance, MOST_STEPS).solve()
        is_stalled = (state.steps < MOST_STEPS) & (state.error <= _ROUNDING_TOLERANCE)
        ok = (state.error <= tolerance) | is_stalled
        return self._judged(x, ok, state.steps, state.error)

    def _judged(self, x: Columns, ok: Array, steps: Any, residual: Array) -> tuple[Columns, Report]:
        ok, estimated = ok & self.matrix.is_semidefinite, "likelihood" if self.probes else ""
        return x, Report(ok, True, jnp.asarray(steps, int), residual, estimated)

    def _preconditioner(self) -> Operator:
        """The inverse of B, with any sum of terms cut to its diagonal in the basis."""
        X, matrix = self.system.points, self.matrix
        if has_even_noise(self.system):
            gaps, inverse = self.gaps, self._gap_solver() if len(X.gaps) else lambda b: b
            return lambda b: X.gathered(gaps.completed(X.scattered(b), inverse))
        return _Whitened.of(self.system, matrix).solve

    def _gap_solver(self) -> Operator:
        return _solver((gaps := self.gaps).multiply, gaps.preconditioner()[0])

    def _signs(self, key: PRNGKeyArray, *shape: int) -> Array:
        return jax.random.rademacher(key, (*shape, self.probes), self.system.dtype)

    def _log_det_of_gaps(self, key: PRNGKeyArray) -> Float[Array, ""]:
        """An estimate of log det S."""
        gaps, constant = self.gaps, stop_gradient(self.gaps)
        inverse, root, known = constant.preconditioner()
        probes = root(self._signs(key, len(gaps.cells)))
        method = _probing(constant.multiply, inverse, probes)
        return known + log_det_ratio(gaps.multiply, _solver(constant.multiply, inverse), method)


def _bound(factor: GridFactor, x: Columns) -> Float[Array, ""]:
    return jnp.sum(x * (2 * factor.system.right_side() - factor.multiply(x)))


_form = eqx.filter_custom_jvp(_bound)  # It is bᵀB⁻¹b, for the solution x.


@_form.def_jvp
def _form_jvp(primals: Any, tangents: Any) -> Any:
    """The bound is stationary in x, so only a second derivative needs another solve."""
    factor, x = primals
    x += derivative_of(lambda own: own.solve(own.system.right_side()), factor)
    return eqx.filter_jvp(lambda own: _bound(own, x), (factor,), tangents[:1])


class KroneckerFactor(GridFactor):
    """For one product of kernels, under even noise."""

    block: CholeskyFactors | None = None  # That of the gaps, once it has been found.

    def with_block(self) -> Self:
        if self.block is not None or self.probes or not len(self.system.points.gaps):
            return self
        return replace(self, block=CholeskyFactors(self.gaps.block()))

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        return GridFactor.likelihood_terms(self.with_block())

    def log_det(self) -> Float[Array, ""]:
        whole, block = self.matrix.log_det(), self.with_block().block
        if self.probes:
            return whole + self._log_det_of_gaps(or_default(self.system.key))
        return whole if block is None else whole + block.log_determinant()

    def _solved(self, b: Columns) -> tuple[Columns, Report]:
        """On a CPU, a few columns take less time to iterate than a large block takes to make."""
        X, iterated = self.system.points, lambda: GridFactor._solved(self, b)
        direct = lambda: self.with_block()._substituted(b)
        steps = _USUAL_STEPS * b.shape[1] * 2 * math.prod(X.shape) * sum(X.shape)
        if self.probes:
            return iterated()
        if self.block is not None or len(X.gaps) ** 2 * max(X.shape) < steps:
            return direct()

        def tried() -> tuple[Columns, Report]:
            x, report = iterated()
            return jax.lax.cond(report.ok, lambda: (x, report), direct)

        return by_platform(cpu=tried, accelerator=direct)

    def _substituted(self, b: Columns) -> tuple[Columns, Report]:
        X, block = self.system.points, self.block
        inverse: Any = block and block.triangle.solve  # A full grid has no block, and needs none.
        x = X.gathered(self.gaps.completed(X.scattered(b), inverse))
        residual = relative_residual(self.multiply(x), b)
        return self._judged(x, residual < LARGEST_RESIDUAL, 0, residual)


class IterativeGridFactor(GridFactor):
    """For sums of products, and for uneven noise."""

    def row_variances(self) -> Float[Array, " n"]:
        """Of many rows, the mean squares of some draws by Matheron's rule."""
        if (system := self.system).rows <= MOST_DENSE_ROWS:
            diagonal = CholeskyFactors(system.matrix()).inverse_diagonal()
            return variances_from_inverse(system, diagonal)
        X, keys = system.points, jax.random.split(jax.random.key(0), len(self.matrix.terms) + 1)
        signs = lambda key, *shape: jax.random.rademacher(key, (*shape, _DRAWS), system.dtype)
        draw = lambda term, key: kronecker_product([*map(square_root, term)], signs(key, *X.shape))
        prior = X.gathered(total(map(draw, self.matrix.terms, keys[1:])))
        roots = system.root_weights()[:, None]
        fitted = roots * self.solve(roots * prior + signs(keys[0], system.rows))
        return jnp.mean((prior - self.gram_times(fitted)) ** 2, axis=1)

    def log_det(self) -> Float[Array, ""]:
        """That of the preconditioner, and an estimate of the rest."""
        if not self.probes:
            return CholeskyFactors(self.system.matrix()).log_determinant()
        constant, keys = stop_gradient(self), jax.random.split(or_default(self.system.key), 3)
        system, matrix, X = constant.system, constant.matrix, constant.system.points
        if not has_even_noise(system):
            known = _Whitened.of(system, matrix).log_det(self._signs(keys[0], *X.shape))
        else:
            known = jnp.sum(log(matrix.spectrum()))
            known += constant._log_det_of_gaps(keys[0]) if len(X.gaps) else 0
        # The symmetric root makes the probes smooth in the kernel, whatever signs the basis has.
        prior = matrix.rotated(self._signs(keys[1], *X.shape))
        prior = X.gathered(matrix.unrotated(jnp.sqrt(matrix.spectrum(is_shifted=False)) * prior))
        noise = jnp.sqrt(system.penalties())[:, None] * self._signs(keys[2], system.rows)
        probes = system.root_weights()[:, None] * prior + noise
        method = _probing(constant.multiply, constant._preconditioner(), probes)
        return stop_gradient(known) + log_det_ratio(self.multiply, constant.solve, method)


class _Whitened(eqx.Module):
    """G = I + R (W − w) R, for the precisions W of the cells and R = (K⁻¹ + w)^−½ at a typical w.

    By Woodbury's identity its inverse gives that of B. Unlike M, as a preconditioner of B, it stays
    well conditioned where weights are 0.
    """

    system: System
    matrix: KroneckerSum
    precisions: Float[Array, "*sizes 1"]
    roots: Float[Array, "*sizes 1"]

    @classmethod
    def of(cls, system: System, matrix: KroneckerSum) -> Self:
        precisions = system.points.scattered(precisions_of(system)[:, None])
        shares = matrix.spectrum(is_shifted=False) / matrix.spectrum()
        return cls(system, matrix, precisions, jnp.sqrt(matrix.shift * shares))

    def multiply(self, v: Columns) -> Columns:
        values = self.matrix.unrotated(self.roots * v.reshape(*self.roots.shape[:-1], -1))
        excess = self.precisions - 1 / self.matrix.shift
        return v + (self.roots * self.matrix.rotated(excess * values)).reshape(v.shape)

    def solve(self, b: Columns) -> Columns:
        """B⁻¹b."""
        X, penalties = self.system.points, self.system.penalties()[:, None]
        gains = self.system.root_weights()[:, None] / penalties
        table = self.roots * self.matrix.rotated(X.scattered(gains * b))
        u = _solver(self.multiply, lambda r: r)(table.reshape(-1, b.shape[1])).reshape(table.shape)
        return b / penalties - gains * X.gathered(self.matrix.unrotated(self.roots * u))

    def log_det(self, signs: Array) -> Float[Array, ""]:
        """An estimate of log det B."""
        known = jnp.sum(log(self.matrix.spectrum() / self.matrix.shift))
        probes = self.matrix.rotated(signs).reshape(-1, signs.shape[-1])
        rest = log_det_ratio(lambda v: v, lambda v: v, _probing(self.multiply, lambda r: r, probes))
        return known + jnp.sum(log(self.system.penalties())) + rest


def precisions_of(system: System) -> Float[Array, " n"]:
    return system.root_weights() ** 2 / system.penalties()


def _probing(multiply: Operator, precondition: Operator, probes: Columns) -> ConjugateGradients:
    return ConjugateGradients(multiply, precondition, probes, _PROBE_TOLERANCE, MOST_STEPS)


def _solver(multiply: Operator, precondition: Operator) -> Operator:
    def run(_: Operator, b: Columns) -> Columns:
        tolerance = _INNER_TOLERANCE[b.dtype.itemsize]
        return ConjugateGradients(multiply, precondition, b, tolerance, MOST_STEPS).solve()[0]

    return lambda b: jax.lax.custom_linear_solve(multiply, b, run, symmetric=True)
