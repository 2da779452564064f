"""What `learn` minimises.

An objective is any function `(k, X, y, penalty, *, weights=None, mean=0.0, solver=None, key=None)`
that returns a scalar. It need only take the options that are passed to `learn`.
"""

from jaxkern.objectives._holdout import holdout
from jaxkern.objectives._in_sample import generalized_cv, leave_one_out, negative_log_likelihood

__all__ = ["generalized_cv", "holdout", "leave_one_out", "negative_log_likelihood"]
