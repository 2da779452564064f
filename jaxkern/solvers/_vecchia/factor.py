"""The sparse factor G, for which GᵀG stands for the inverse of the system's matrix."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.system import System
from jaxkern._linalg import sparse_factor
from jaxkern._runtime.arithmetic import log
from jaxkern._runtime.mesh import Devices
from jaxkern.solvers._factor import ReportingFactor
from jaxkern.solvers._report import Report, direct_report
from jaxkern.solvers._vecchia.conditioning import in_groups, sparse_rows, submatrices
from jaxkern.solvers._vecchia.search import Neighbourhoods


def factor_values(system: System, rows: Array, devices: Devices) -> Float[Array, "n k"]:
    """The values of G in the columns `rows`. Each device takes a share of them."""

    def share(whole: tuple[System, Array], _: None) -> Array:
        system, own = whole[0], devices.own_rows(whole[1] + 1) - 1  # Padding has no neighbours.
        matrices, diagonal = submatrices(system), system.prior_variances() + system.penalties()
        group = lambda places: sparse_rows(matrices, own[places], diagonal)
        return devices.join(in_groups(group, len(own), own.shape[1] ** 2, system.dtype))

    return devices.run(share, (system, rows))[: len(rows)]


class VecchiaFactor(ReportingFactor):
    """Its rows are in the random order, and its columns in that of the system."""

    neighbourhoods: Neighbourhoods
    values: Float[Array, "n k+1"]

    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        rows = self.neighbourhoods.rows
        x = sparse_factor.multiply_transposed(rows, self.values, self._whiten(b), len(b))
        return x, self._report(x)

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        form = jnp.sum(self._whiten(self.system.right_side()) ** 2)
        return form, self.log_det(), self._report(form)

    def log_det(self) -> Float[Array, ""]:
        return -2 * jnp.sum(log(self.values[:, -1]))

    def inverse_diagonal(self) -> Float[Array, " n"]:
        zeros = jnp.zeros(self.system.rows, self.system.dtype)
        return zeros.at[self.neighbourhoods.rows].add(self.values**2)

    def _whiten(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return sparse_factor.multiply(self.neighbourhoods.rows, self.values, b)

    def _report(self, result: Array) -> Report:
        """The approximate system is solved by products alone, which leave no residual."""
        return direct_report(jnp.isfinite(result).all(), jnp.zeros((), result.dtype), exact=False)
