"""Ways to solve a kernel system. Pass one as `solver=` to `ridge`, `learn` or an objective."""

from jaxkern.solvers._dense import Cholesky, Eigen

__all__ = ["Cholesky", "Eigen"]
