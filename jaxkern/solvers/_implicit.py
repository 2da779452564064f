"""The matrix of a system, known only by its products."""

import equinox as eqx
import jax
from jaxtyping import Array, Float

from jaxkern._kernel import tiles
from jaxkern._linalg.conjugate_gradient import Operator
from jaxkern._linalg.preconditioner import Preconditioner, precondition
from jaxkern._measurements.evaluation import entries, gram_diagonal
from jaxkern._runtime.mesh import Devices
from jaxkern.solvers._problem import System


def multiplier(system: System, devices: Devices) -> Operator:
    """The function v ↦ B v."""

    def multiply(whole: tuple[System, Float[Array, "n q"]], _: None) -> Float[Array, "n q"]:
        system, v = whole
        block, roots = entries(system.kernel, system.points, system.points, v.dtype), system.roots()
        product = tiles.multiply_symmetric(block, roots[:, None] * v, devices)
        return roots[:, None] * product + system.shifts()[:, None] * v

    return lambda v: devices.run(multiply, (system, v))


def preconditioner_of(system: System, devices: Devices) -> Preconditioner:
    def build(system: System, _: None) -> Preconditioner:
        k, X, roots = system.kernel, system.points, system.roots()
        block = entries(k, X, X, system.dtype)
        return precondition(
            lambda rows, columns: roots[rows, None] * block(rows, columns) * roots[None, columns],
            roots**2 * gram_diagonal(k, X, system.dtype) + system.shifts(),
            devices,
            tiles.entries_at_once(block),
        )

    return devices.run(build, held(system), is_share=Preconditioner.shares(devices))


def held(system: System) -> System:
    """`system` as a constant."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if eqx.is_array(a) else a, system)
