"""A whole solver, written by following docs/architecture.md: Gaussian elimination."""

import jax.numpy as jnp
import jax.scipy.linalg

from jaxkern._linalg.factorization import relative_residual
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import direct_report


class EliminationFactor(Factor):
    matrix: jax.Array
    lu: tuple[jax.Array, jax.Array]

    def solve(self, b):
        x = jax.scipy.linalg.lu_solve(self.lu, b)
        residual = relative_residual(self.matrix @ x, b)
        return x, direct_report(residual < 0.01, residual)

    def log_det(self, key):
        return jnp.sum(jnp.log(jnp.abs(jnp.diagonal(self.lu[0]))))

    def inverse_diagonal(self):
        return jnp.diagonal(self.solve(jnp.eye(self.system.rows, dtype=self.system.dtype))[0])


class Elimination(Solver):
    _has_inverse_diagonal = True

    def _factor(self, system):
        rows = jnp.arange(system.rows)
        matrix = system.weighted_entries()(rows, rows) + jnp.diag(system.penalties())
        return EliminationFactor(system, matrix, jax.scipy.linalg.lu_factor(matrix))
