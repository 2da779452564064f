"""Ways to solve a kernel system. Pass one as `solver=` to `ridge`, `learn` or an objective."""

from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky, Eigen
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._low_rank.primal import Primal
from jaxkern.solvers._state_space.solver import StateSpace
from jaxkern.solvers._vecchia.solver import Vecchia

__all__ = ["Cholesky", "ConjugateGradient", "Eigen", "Nystrom", "Primal", "StateSpace", "Vecchia"]
