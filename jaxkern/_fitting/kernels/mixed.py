"""The kernel on the encoded columns of a table of numbers and categories."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.categorical import Categorical
from jaxkern._catalogue.matern_profile import matern_profile
from jaxkern._catalogue.radial import Gaussian
from jaxkern._fitting.kernels.columns import ByName, levelled
from jaxkern._kernel.base import Entries
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._parameters.printing import call, show
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot, exp
from jaxkern._runtime.tracing import is_concrete

_REACH = 6.0  # In deviations. A number levels off there, so that an extreme cell stays in range.
_TIP = 0.02  # The cusp of Matérn ½ is rounded within this distance, so that it has derivatives.


class Mixed(Blockwise):
    """Matérn 3/2 plus Matérn ½ of one distance between rows, plus a linear kernel.

    A number counts in the distance by its value and by its rank. Categories count as one-hot
    columns would, which are never made.
    """

    amplitudes: Any  # Of the two Matérn kernels.
    lengthscale: Any  # For the values of the numbers, then for their ranks, then for the codes.
    slopes: Any  # The prior deviation of the effect of each number, and then of each category.
    _numbers: tuple[int, ...] = eqx.field(static=True)
    _codes: tuple[int, ...] = eqx.field(static=True)
    _labels: tuple[str, ...] | None = eqx.field(static=True)  # Those of all columns.
    _centre: Any
    _scale: Any
    _quantiles: Any  # Those of each number once it is standardised,
    _ranks: Any  # and their standardised ranks.

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        left = self._parts(X)
        (u, a, c), (v, b, e) = left, left if Z is X else self._parts(Z)
        d = len(self._numbers)
        apart: Any = Gaussian(self.lengthscale[: 2 * d]).pair_totals(u, v) if d else lambda *_: 0
        # Two categories are as far apart as two usual values of a standardised number.
        unlike, effects = self.lengthscale[2 * d :] ** 2 / 2, self.slopes[d:] ** 2
        differ = [Categorical(w).pair_totals(c, e) for w in (unlike, 1 / effects) if self._codes]

        def block(rows: Array, columns: Array) -> Array:
            squared, linear = apart(u[rows], v[columns]), dot(a[rows], b[columns].T)
            if self._codes:
                squared += differ[0](c[rows], e[columns])
                linear += jnp.sum(effects) - differ[1](c[rows], e[columns])
            rough = exp(_TIP - jnp.sqrt(squared + _TIP**2))
            smooth = matern_profile(3 * squared, 1.5)
            return self.amplitudes[0] * smooth + self.amplitudes[1] * rough + linear

        return block

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        steady = jnp.sum(self.amplitudes) + jnp.sum(self.slopes[len(self._numbers) :] ** 2)
        return steady + jnp.sum(self._parts(X)[1] ** 2, axis=1)

    def _parts(self, X: Points) -> tuple[Array, Array, Array]:
        """The values beside the ranks, the features of the linear kernel, and the codes."""
        table = as_matrix(X, working_dtype(X, self))
        z = (table[:, np.array(self._numbers, int)] - self._centre[None]) / self._scale[None]
        ranks = jax.vmap(jnp.interp, (1, 0, 0), 1)(z, self._quantiles, self._ranks)
        values = _REACH * levelled(z / _REACH)
        features = values * self.slopes[None, : len(self._numbers)]
        return jnp.hstack([values, ranks]), features, table[:, np.array(self._codes, int)]

    @property
    def highest_derivative(self) -> float:
        return 1

    def __repr__(self) -> str:
        lengths: Any = self.lengthscale
        if not is_concrete(self) or lengths.ndim > 1:
            return f"({call('matern', lengthscale=lengths)} + linear())"
        d, weights = len(self._numbers), np.asarray(lengths) ** -2.0
        numbers = np.asarray(self._scale) / np.sqrt(weights[:d] + weights[d : 2 * d])
        lengths = np.concatenate([numbers, 1 / np.sqrt(weights[2 * d :])])
        named = ByName.of(self._numbers + self._codes, lengths, self._labels)
        smooth, rough = map(show, self.amplitudes.tolist())
        return (
            f"({smooth} * {call('matern', nu=1.5, lengthscale=named)} + "
            f"{rough} * matern(nu=0.5) [same lengthscales] + linear())"
        )
