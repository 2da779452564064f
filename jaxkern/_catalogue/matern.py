"""The Matérn kernel."""

from typing import Any

from jaxtyping import Array

from jaxkern._catalogue.matern_profile import matern_profile
from jaxkern._catalogue.radial import gaussian
from jaxkern._catalogue.stationary import Radial
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.matern_order import is_heat, smoothness, stored_order
from jaxkern._parameters.parameter import constrained
from jaxkern._parameters.printing import call


class Matern(Radial):
    """The Matérn kernel (Rasmussen and Williams, 2006, section 4.2)."""

    nu: Any  # A float if it is structure, and an array if it is learned.

    def _profile(self, total: Array) -> Array:
        return matern_profile(2 * self.nu * total, self.nu)

    @property
    def _has_bounded_derivative(self) -> bool:
        return isinstance(self.nu, float) and self.nu >= 1.5

    @property
    def highest_derivative(self) -> float:
        return smoothness(self.nu)

    def __repr__(self) -> str:
        return call("matern", nu=self.nu, lengthscale=self.lengthscale)


def matern(nu: Any, lengthscale: Any = 1.0) -> Kernel:
    """The Matérn kernel, whose order ν > 0 sets how smooth its functions are.

    Its value is 2^(1−ν)/Γ(ν) z^ν K_ν(z), with z = √(2ν) ‖(x − y)/lengthscale‖. Its functions have
    derivatives of every order below ν. The orders 0.5, 1.5, 2.5, … have closed forms and are much
    the fastest, and `inf` is the Gaussian. `nu=jk.positive(1.7)` is learnable.

    >>> round(float(jk.matern(0.5)(0.0, 1.0)), 4)
    0.3679
    """
    if is_heat(nu):
        return gaussian(lengthscale)
    return Matern(constrained(lengthscale, "lengthscale", 0.0), stored_order(nu))
