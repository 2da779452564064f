"""Linear and nonlinear differential equations, written as plain functions and solved by ridge."""

from jaxkern.pde._box import box
from jaxkern.pde._equation import equation
from jaxkern.pde._operators import laplacian, partial
from jaxkern.pde._solve import solve

__all__ = ["box", "equation", "laplacian", "partial", "solve"]
