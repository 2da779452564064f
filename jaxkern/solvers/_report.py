"""The outcome of a solve."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxkern._parameters.printing import call


class Report(eqx.Module):
    """How a solve went.

    Attributes:
        ok: Whether it succeeded. Outside a trace a failure raises instead.
        exact: False if the solver approximates the kernel.
        steps: The iterations taken; 0 for a direct solver.
        residual: ‖Ax − b‖/‖b‖ for the system that was solved, in the worst output.
        estimated: What `Kronecker` would find from random probes: `"likelihood"`, or `""`.
            Under `ConjugateGradient` it is `""`, as the likelihood is always an estimate there.
    """

    ok: Bool[Array, ""]
    exact: bool = eqx.field(static=True)
    steps: Int[Array, ""]
    residual: Float[Array, ""]
    estimated: str = eqx.field(static=True, default="")

    def __repr__(self) -> str:
        names = "ok", "exact", "steps", "residual", *["estimated"] * bool(self.estimated)
        return call("Report", **{name: getattr(self, name) for name in names})

    def fail_unless(self, condition: Any) -> "Report":
        return Report(self.ok & condition, self.exact, self.steps, self.residual, self.estimated)


def direct_report(ok: Any, residual: Array, *, exact: bool = True) -> Report:
    """The report of a solver that does not iterate."""
    return Report(jnp.asarray(ok), exact, jnp.zeros((), int), residual)
