"""What `learn` minimises.

An objective is any function `(k, X, y, penalty, **options)` that returns a scalar. The options are
`weights`, `mean`, `solver`, `key`, `loss`, `trend` and `errors`. It need only take those that are
passed to `learn`.
"""

from jaxkern.objectives._holdout import holdout
from jaxkern.objectives._in_sample import generalized_cv, leave_one_out, negative_log_likelihood

__all__ = ["generalized_cv", "holdout", "leave_one_out", "negative_log_likelihood"]
