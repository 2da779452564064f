"""A check that counts vary no more than Poisson's distribution allows."""

import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import warn
from jaxkern._fitting.outliers import weights_of
from jaxkern._fitting.units import as_table
from jaxkern._model.model import Model

_MOST_ROWS, _MOST_DISPERSION = 5000, 1.5


def warn_of_dispersion(problem: Problem, model: Model) -> None:
    """Pearson's statistic is about 1 for each row if counts are Poisson's."""
    rows = problem.take(problem.present_rows()[:_MOST_ROWS])
    rates, y = np.exp(as_table(np.asarray(model.predict(rows.points)))), as_table(rows.targets)
    exposures = weights_of(rows)[:, None]
    # The rate of a huge count has a rounding error that is larger than its noise.
    variances = rates / exposures + np.finfo(problem.dtype).eps ** 0.5 * rates**2
    if (ratio := np.mean((y - rates) ** 2 / variances)) > _MOST_DISPERSION + 5 / y.size**0.5:
        warn(
            f"The counts vary {ratio:.2g} times as much as poisson() allows, so its intervals are "
            "too narrow. Use loss=jk.losses.negative_binomial().",
            UserWarning,
        )
