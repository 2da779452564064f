"""The Gram matrix of some rows, ready for many solves that differ only in their weights."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.system import System, with_unit_noise
from jaxkern._kernel import tiles
from jaxkern._measurements.evaluation import entries
from jaxkern._runtime.mesh import Devices, devices_of
from jaxkern.solvers._factor import Factor

Columns: TypeAlias = Float[Array, "n t"]
Inverse: TypeAlias = Callable[[Columns], tuple[Columns, Columns]]


class Gram(eqx.Module):
    """K, as a solver sees it. A subclass keeps whatever work no weight affects."""

    solver: Any  # A `Solver`, which is defined in terms of this class.
    system: System  # Only its kernel and its points are used.

    @property
    def is_rough(self) -> bool:
        """Whether `inverse` uses weights that are only near those that it is given."""
        return False

    def multiply(self, v: Columns) -> Columns:
        """K v."""

        return symmetric_product(self.system, v, devices_of(self.solver))

    def factor(self, system: System) -> Factor:
        """The factor of a system from `weighted`."""
        return self.solver.factor(system)

    def for_single_solves(self) -> "Gram":
        """The same matrix, for a caller that applies each `inverse` once, with no derivative."""
        return self

    def weights_used(self, weights: Float[Array, " n"]) -> Float[Array, " n"]:
        """Those that `inverse` takes in place of these."""
        return weights

    def inverse(self, weights: Float[Array, " n"]) -> Inverse:
        """The map from r to a = (I + W K)⁻¹r and K a. It gives NaN on failure."""
        system = with_unit_noise(self.system, weights)
        return self.inverse_by(self.factor(system).solve, system)

    def inverse_by(self, solve: Callable[[Columns], Columns], system: System) -> Inverse:
        """`inverse`, from what solves a system from `weighted`."""
        roots, is_heavy = system.root_weights()[:, None], system.prior_variances()[:, None] > 1

        def apply(r: Columns) -> tuple[Columns, Columns]:
            # S B⁻¹ S⁻¹ r fails at a weight of 0, and r − S B⁻¹ S K r cancels at a large one.
            heavy, light = r / jnp.where(is_heavy, roots, jnp.inf), jnp.where(is_heavy, 0, r)
            a = light + roots * solve(heavy - roots * self.multiply(light))
            return a, self.multiply(a)

        return apply


def symmetric_product(system: System, v: Columns, devices: Devices) -> Columns:
    """K v, with the tiles shared among the devices."""

    def product(whole: tuple[System, Array], _: None) -> Array:
        system, v = whole
        block = entries(system.kernel, system.points, system.points, v.dtype)
        return tiles.multiply_symmetric(block, v, devices)

    return devices.run(product, (system, v))
