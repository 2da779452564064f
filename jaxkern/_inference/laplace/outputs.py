"""A posterior for each output, each under the weights of its own least-squares problem."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.system import System, with_unit_noise
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points
from jaxkern.solvers._posterior import BY_ROW, Factorize, Posterior


class OutputsPosterior(Posterior):
    """Independent outputs. Its variances are `(m, q)`, and its covariances `(m, m, q)`."""

    parts: tuple[Any, ...]  # A posterior for each.
    # Those of the least-squares problems, if the parts need their rows.
    targets: Float[Array, "n q"] | None = eqx.field(metadata=BY_ROW)
    weights: Float[Array, "n q"] | None = eqx.field(metadata=BY_ROW)

    needs_rows = property(lambda self: self.parts[0].needs_rows)
    centres = property(lambda self: self.parts[0].centres)
    feature_weights = property(lambda self: _beside([p.feature_weights for p in self.parts]))
    trend_weights = property(lambda self: _beside([p.trend_weights for p in self.parts]))

    @property
    def numbers_per_query(self) -> int:
        return sum(part.numbers_per_query for part in self.parts)

    def systems(self, system: System) -> list[System]:
        if self.weights is None or self.targets is None:
            return [system] * len(self.parts)
        columns = zip(self.weights.T, self.targets.T[:, :, None], strict=True)
        return [with_unit_noise(system, weights, targets) for weights, targets in columns]

    def each(self, system: System) -> list[tuple[Any, System]]:
        return list(zip(self.parts, self.systems(system), strict=True))

    def prepared(self, factorize: Factorize, system: System) -> Self:
        return replace(self, parts=tuple(p.prepared(factorize, s) for p, s in self.each(system)))

    def expansion(self, system: System) -> Float[Array, "n q"]:
        return jnp.hstack([part.expansion(own) for part, own in self.each(system)])

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return self.parts[0].means(self.parts, self.systems(system), Z)

    def variance(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return jnp.stack([part.variance(own, Z) for part, own in self.each(system)], axis=1)

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m ..."]:
        return jnp.stack([part.covariance(own, Z) for part, own in self.each(system)], axis=2)

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        keys = iter(jax.random.split(key, q := len(self.parts)))
        each = [p.centred_samples(own, Z, draws // q, next(keys)) for p, own in self.each(system)]
        return jnp.stack(each, axis=2).reshape(-1, draws)

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        keys, pairs = jax.random.split(key, q := len(self.parts)), enumerate(self.each(system))
        each = [part.paths(own, prior, weights[:, c::q], keys[c]) for c, (part, own) in pairs]
        means, centred = zip(*each, strict=True)
        return jnp.hstack(means), jnp.stack(centred, axis=2).reshape(-1, weights.shape[1])


def _beside(columns: list[Any]) -> Array | None:
    return None if columns[0] is None else jnp.hstack(columns)
