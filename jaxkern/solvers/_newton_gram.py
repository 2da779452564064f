"""Newton steps on a stored Gram matrix, by conjugate gradients where they beat a factorisation.

The preconditioner is Nyström's approximation (Frangella, Tropp and Udell 2023), whose features no
weight affects. A step that does not converge quickly is factorised after all.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._data.system import with_unit_noise
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.conjugate_gradient import ConjugateGradients
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.device import by_platform
from jaxkern.solvers._gram import Columns, Gram, Inverse

FEWEST_ROWS = 1500  # Below this the time that is saved does not repay the compilation.
_ROWS_PER_FEATURE = 8
_ROWS_PER_ITERATION = 100  # So a failed attempt adds about half of a factorisation.


class SketchedGram(Gram):
    """`exact`, with features whose products are near its matrix."""

    exact: Gram
    features: Float[Array, "m n"]

    @classmethod
    def of(cls, exact: Gram, matrix: Float[Array, "n n"]) -> "SketchedGram":
        strip = matrix[::_ROWS_PER_FEATURE]
        corner, eps = strip[:, ::_ROWS_PER_FEATURE], float(np.finfo(matrix.dtype).eps)
        # This jitter changes only how quickly the iterations converge.
        corner += jnp.eye(len(corner), dtype=matrix.dtype) * 10 * eps * jnp.trace(corner)
        features = CholeskyFactors(corner).triangle.whiten(strip)
        return cls(exact.solver, exact.system, exact, features)

    def multiply(self, v: Columns) -> Columns:
        return self.exact.multiply(v)

    def inverse(self, weights: Float[Array, " n"]) -> Inverse:
        """It keeps no factor, so it serves one call."""
        system = with_unit_noise(self.system, weights)

        factorised = lambda b: self.exact.factor(system).solve(b)

        def iterated(b: Columns) -> Columns:
            x, ok = self._iterate(system.root_weights()[:, None], b)
            return jax.lax.cond(ok, lambda: x, lambda: factorised(b))

        # An accelerator factorises quickly, and would wait for the host in each iteration.
        solve = lambda b: by_platform(cpu=lambda: iterated(b), accelerator=lambda: factorised(b))
        return self.inverse_by(solve, system)

    def _iterate(self, roots: Float[Array, "n 1"], b: Columns) -> tuple[Columns, Array]:
        weighted = self.features * roots.T
        small = dot(weighted, weighted.T) + jnp.eye(len(weighted), dtype=b.dtype)
        white = CholeskyFactors(small).triangle.whiten(weighted)
        method = ConjugateGradients(
            multiply=lambda v: v + roots * self.multiply(roots * v),
            precondition=lambda v: v - dot(dot(white, v).T, white).T,
            b=b,
            tolerance=float(np.finfo(b.dtype).eps) ** 0.6,
            max_steps=len(b) // _ROWS_PER_ITERATION,
        )
        x, state = method.solve()
        return x, state.error <= method.tolerance
