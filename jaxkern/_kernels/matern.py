"""The Matérn kernel."""

import math
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxkern._core.formula import call
from jaxkern._core.kernel import Kernel
from jaxkern._core.parameter import Parameter, constrained, scalar
from jaxkern._core.stored import Split
from jaxkern._kernels.matern_profile import matern_profile
from jaxkern._kernels.radial import gaussian
from jaxkern._kernels.stationary import Radial
from jaxkern._points.sets import is_concrete


class Matern(Radial):
    nu: Any  # A float if it is structure, and an array if it is learned.

    def _profile(self, total: Array) -> Array:
        return matern_profile(2 * self.nu * total, self.nu)

    @property
    def _has_bounded_slope(self) -> bool:
        return isinstance(self.nu, float) and self.nu >= 1.5

    @property
    def _smoothness(self) -> float:
        return math.ceil(self.nu) - 1 if is_concrete(self.nu) else math.inf

    def __repr__(self) -> str:
        return call("matern", nu=self.nu, lengthscale=self.lengthscale)


def matern(nu: Any, lengthscale: Any = 1.0) -> Kernel:
    """2^(1−ν)/Γ(ν) z^ν K_ν(z), with z = √(2ν) ‖(x − y)/lengthscale‖, for any real order ν > 0.

    Its functions have derivatives of every order below ν. The orders 0.5, 1.5, 2.5, … have closed
    forms and are much the fastest, and `inf` is the Gaussian. `nu=jk.positive(1.7)` is learnable.

    >>> round(float(jk.matern(0.5)(0.0, 1.0)), 4)
    0.3679
    """
    if isinstance(nu, float) and nu == math.inf:
        return gaussian(lengthscale)
    is_learnable = isinstance(nu, Parameter) and not nu.frozen
    order = scalar(constrained(nu, "nu", 0.0), "nu")
    given = nu.raw if isinstance(nu, Parameter) else nu
    stored = order if is_learnable or not is_concrete(given) else Split(float(np.asarray(given)))
    return Matern(constrained(lengthscale, "lengthscale", 0.0), stored)
