"""The Gram matrix of some rows, ready for many solves that differ only in their weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._kernel import tiles
from jaxkern._measurements.evaluation import entries
from jaxkern._parameters.stored import replace
from jaxkern._runtime.guarded import poisoned
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._problem import System

if TYPE_CHECKING:
    from jaxkern.solvers._protocol import Solver

Columns: TypeAlias = Float[Array, "n t"]
Inverse: TypeAlias = Callable[[Columns], tuple[Columns, Columns]]


class Gram(eqx.Module):
    """K, as a solver sees it. A subclass keeps whatever work no weight affects."""

    solver: "Solver"
    system: System  # Only its kernel and its points are used.

    @property
    def is_rough(self) -> bool:
        """Whether `inverse` uses weights that are only near those that it is given."""
        return False

    def multiply(self, v: Columns) -> Columns:
        """K v."""

        def product(whole: tuple[System, Array], _: None) -> Array:
            system, v = whole
            block = entries(system.kernel, system.points, system.points, v.dtype)
            return tiles.multiply_symmetric(block, v, devices)

        devices = self.solver._devices
        return devices.run(product, (self.system, v))

    def weighted(self, weights: Float[Array, " n"], targets: Columns | None = None) -> System:
        """The system I + S K S, with these weights."""
        targets = jnp.zeros_like(weights)[:, None] if targets is None else targets
        penalty = jnp.ones((), weights.dtype)
        return replace(self.system, targets=targets, penalty=penalty, weights=weights)

    def factor(self, system: System) -> Factor:
        """The factor of a system from `weighted`."""
        return self.solver._factor(system)

    def for_single_solves(self) -> "Gram":
        """The same matrix, for a caller that applies each `inverse` once, with no derivative."""
        return self

    def weights_used(self, weights: Float[Array, " n"]) -> Float[Array, " n"]:
        """Those that `inverse` takes in place of these."""
        return weights

    def inverse(self, weights: Float[Array, " n"]) -> Inverse:
        """The map from r to a = (I + W K)⁻¹r and K a. It gives NaN on failure."""
        factor = self.factor(system := self.weighted(weights))

        def solve(b: Columns) -> tuple[Columns, Array]:
            x, report = factor.solve(b)
            return x, report.ok

        return self.inverse_by(solve, system)

    def inverse_by(
        self, solve: Callable[[Columns], tuple[Columns, Array]], system: System
    ) -> Inverse:
        """`inverse`, from what solves a system from `weighted` and says whether that worked."""
        roots, is_heavy = system.root_weights()[:, None], system.prior_variances()[:, None] > 1

        def apply(r: Columns) -> tuple[Columns, Columns]:
            # S B⁻¹ S⁻¹ r fails at a weight of 0, and r − S B⁻¹ S K r cancels at a large one.
            heavy, light = r / jnp.where(is_heavy, roots, jnp.inf), jnp.where(is_heavy, 0, r)
            x, ok = solve(heavy - roots * self.multiply(light))
            return (a := poisoned(light + roots * x, ok)), self.multiply(a)

        return apply
