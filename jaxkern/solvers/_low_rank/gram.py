"""K = Φ Φᵀ under changing weights, solved among the weights of the features."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.system import System, with_unit_noise
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.mesh import devices_of
from jaxkern.solvers._gram import Columns, Gram, Inverse
from jaxkern.solvers._low_rank.sums import Basis, sum_rows

_MOST_NUMBERS_STORED = 2**24
_SAMPLED_ROWS_PER_FEATURE, _FEWEST_SAMPLED_ROWS = 32, 2**14


class LowRankGram(Gram):
    """It stores the features if they are few, and otherwise computes them in each product.

    On many rows the normal equations of a step come from a sample of them, drawn in proportion to
    the weights (Xu et al. 2016, "Sub-sampled Newton methods with non-uniform sampling").
    """

    inner: System  # The same system as the basis sees it.
    basis: Basis
    features: Float[Array, "n p"] | None

    @classmethod
    def of(cls, solver: object, system: System, inner: System, basis: Basis) -> "LowRankGram":
        system, inner, features = replace(system, weights=None), replace(inner, weights=None), None
        if system.rows * basis.size <= _MOST_NUMBERS_STORED:
            features = basis.each_row(lambda features: features, inner)
        return cls(solver, system, inner, basis, features)

    @property
    def is_rough(self) -> bool:
        return self.features is None and self.system.rows > 2 * self._sample_size

    def multiply(self, v: Columns) -> Columns:
        return self._expand(self.basis.prior_covariance(self._project(v)))

    def weights_used(self, weights: Float[Array, " n"]) -> Float[Array, " n"]:
        return self._sampled(with_unit_noise(self.inner, weights))[1] if self.is_rough else weights

    def inverse(self, weights: Float[Array, " n"]) -> Inverse:
        if self.features is not None:
            moments = dot(self.features.T * weights[None, :], self.features)
        else:
            system = with_unit_noise(self.inner, weights)
            if self.is_rough:
                system, weights = self._sampled(system)
            moments = sum_rows(system, self.basis, devices_of(self.solver)).moments(self.basis)
        prior = self.basis.prior_precision()
        prior = jnp.eye(self.basis.size, dtype=weights.dtype) if prior is None else prior
        cholesky = CholeskyFactors(moments + prior)

        def apply(r: Columns) -> tuple[Columns, Columns]:
            values = self._expand(cholesky.solve(self._project(r)))
            return r - weights[:, None] * values, values

        return apply

    @property
    def _sample_size(self) -> int:
        return max(_FEWEST_SAMPLED_ROWS, _SAMPLED_ROWS_PER_FEATURE * self.basis.size)

    def _sampled(self, system: System) -> tuple[System, Float[Array, " n"]]:
        """Rows at equal steps of the running weight, and the weights of all rows that they mean."""
        running, size = jnp.cumsum(jnp.asarray(system.weights)), self._sample_size
        # The golden ratio moves each draw within its step, so that no period in the rows shows.
        places = jnp.arange(size, dtype=running.dtype)
        each = running[-1] / size
        rows = jnp.searchsorted(running, (places + places * 0.618034 % 1) * each, side="right")
        rows = jnp.minimum(rows, system.rows - 1)
        sample = replace(system.take(rows), weights=jnp.full(size, each))
        return sample, jnp.zeros_like(running).at[rows].add(each)

    def _project(self, v: Columns) -> Float[Array, "p t"]:
        if self.features is None:
            return self.basis.project(self.inner, v)
        return dot(v.T, self.features).T

    def _expand(self, z: Float[Array, "p t"]) -> Columns:
        return self.basis.expand(self.inner, z) if self.features is None else dot(self.features, z)
