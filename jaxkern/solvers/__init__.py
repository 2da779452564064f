"""Ways to solve a kernel system. Pass one as `solver=` to `ridge`, `learn` or an objective."""

from jaxkern._data.system import System
from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky, Eigen
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._kronecker.solver import Kronecker
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._low_rank.primal import Primal
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._state_space.solver import StateSpace
from jaxkern.solvers._vecchia.solver import Vecchia

__all__ = [
    "Cholesky",
    "ConjugateGradient",
    "Eigen",
    "Factor",
    "Kronecker",
    "Nystrom",
    "Primal",
    "Solver",
    "StateSpace",
    "System",
    "Vecchia",
]
