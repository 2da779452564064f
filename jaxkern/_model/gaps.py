"""The error of a prediction from a row with a gap of which training had no example.

The median stands in for such a cell. Other rows lend their values in its place, and how far that
moves the prediction is added to the error bars, as in multiple imputation (Rubin, 1987).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxkern._model.queries import Solved, answer, posterior_mean

_DONORS = 32


class GapErrors(NamedTuple):
    """Each error is normal, independent of those of other rows, and has `root` as a factor."""

    rows: np.ndarray
    root: Float[Array, "rows donors ..."]

    @classmethod
    def of(
        cls, solved: Solved, training: Array, Z: Array, is_guess: Bool[np.ndarray, "m features"]
    ) -> "GapErrors":
        rows = np.flatnonzero(is_guess.any(axis=1))
        donors = _donors(solved, jnp.asarray(training))[is_guess[rows].argmax(axis=1)]
        filled = jnp.where(is_guess[rows, None], donors, Z[rows, None])
        points = jnp.concatenate([Z[rows, None], filled], axis=1)
        f = answer(posterior_mean, solved, points.reshape(-1, Z.shape[1]))
        f = f.reshape(*points.shape[:2], *f.shape[1:])
        return cls(rows, (f[:, 1:] - f[:, :1]) / _DONORS**0.5)

    def added_to_variances(self, values: Float[Array, "m ..."], is_joint: bool = False) -> Array:
        """If they are joint, each row has the covariance of its outputs."""
        return values.at[self.rows].add(self._squares(is_joint))

    def added_to_covariance(self, values: Float[Array, "m m ..."]) -> Array:
        return values.at[self.rows, self.rows].add(self._squares(values.ndim == 4))

    def added_to_samples(self, values: Float[Array, "draws m ..."], key: PRNGKeyArray) -> Array:
        shape = len(values), *self.root.shape[:2]
        noise = jax.random.normal(jax.random.fold_in(key, 1), shape, values.dtype)
        errors = jnp.einsum("srd,rd...->sr...", noise, self.root, precision="highest")
        return values.at[:, self.rows].add(errors)

    def _squares(self, is_joint: bool) -> Array:
        products = self.root[..., None] * self.root[..., None, :] if is_joint else self.root**2
        return products.sum(axis=1)


def _donors(solved: Solved, training: Array) -> Float[Array, "features donors features"]:
    """For each feature, the rows at even quantiles of it. Absent and reserved rows lend nothing."""
    has_rows = solved.posterior.needs_rows  # Otherwise `training` holds the centres.
    order, count = solved.problem.present_points() if has_rows else (None, len(training))
    training = training if order is None else training[order[: len(training)]]
    present = jnp.where(jnp.arange(len(training))[:, None] < count, training, jnp.inf)
    places = (count * (np.arange(_DONORS) + 0.5) / _DONORS).astype(np.int32)
    return training[jnp.argsort(present, axis=0)[places].T]
