"""K under a loss, where Newton's method needs one prior for all the weights that it tries.

So the neighbours approximate K itself, and not K plus the noise. Its systems are solved by
conjugate gradients, which the usual factor preconditions (Kündig and Sigrist, 2024).
"""

from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.system import System, with_unit_noise
from jaxkern._linalg.conjugate_gradient import ConjugateGradients
from jaxkern._linalg.sparse_factor import solve_normal
from jaxkern._parameters.stored import replace
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.mesh import devices_of
from jaxkern.solvers._gram import Columns, Gram, Inverse
from jaxkern.solvers._vecchia.factor import factor_values
from jaxkern.solvers._vecchia.search import Neighbourhoods

# By the size of a float: the nugget, over the prior variance, that lets K have repeated rows,
_NUGGET, _TOLERANCE = {4: 1e-4, 8: 1e-10}, {4: 1e-5, 8: 1e-11}
_LARGEST_ERROR, _MOST_STEPS = {4: 1e-1, 8: 1e-4}, 500


class VecchiaGram(Gram):
    """K as (GᵀG)⁻¹."""

    neighbourhoods: Neighbourhoods
    values: Float[Array, "n k+1"]

    @classmethod
    def of(cls, solver: Any, system: System, near: Neighbourhoods) -> Self:
        variances = replace(system, weights=None).prior_variances()
        sizes = jnp.where(variances > 0, variances, variances.max())
        latent = replace(system, weights=None, penalty=_NUGGET[system.dtype.itemsize] * sizes)
        return cls(solver, system, near, factor_values(latent, near.rows, devices_of(solver)))

    def multiply(self, v: Columns) -> Columns:
        order, places = self.neighbourhoods.order, self.neighbourhoods.places
        product = solve_normal(jnp.maximum(places, 0), self.values, v[order])
        return jnp.zeros_like(v).at[order].set(product, unique_indices=True)

    def inverse(self, weights: Float[Array, " n"]) -> Inverse:
        factor = self.factor(system := with_unit_noise(self.system, weights))
        roots, size = system.root_weights()[:, None], weights.dtype.itemsize

        multiply = lambda x: x + roots * self.multiply(roots * x)
        precondition = lambda r: factor.solve_and_report(r)[0]

        def solve(b: Columns) -> Columns:
            method = ConjugateGradients(multiply, precondition, b, _TOLERANCE[size], _MOST_STEPS)
            x, state = method.solve()
            return poisoned(x, state.error < _LARGEST_ERROR[size])

        return self.inverse_by(solve, system)
