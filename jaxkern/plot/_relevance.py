"""The columns that a model depends on."""

from typing import Any

from jaxkern._fitting.relevance import relevance as shares_of
from jaxkern.plot._axes import axes

_MOST_BARS = 20


def relevance(model: Any, *, ax: Any = None) -> Any:
    """Draw `jk.relevance(model)` as bars, the largest on top. Past 20, the smallest share one bar.

    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> ax = jk.plot.relevance(jk.ridge(jk.linear(), X, 3 * X[:, 1], 0.01))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['1', '0']
    """
    ranked = sorted(shares_of(model).items(), key=lambda item: -item[1])
    if len(rest := ranked[_MOST_BARS - 1 :]) > 1:
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest)} others", sum(share for _, share in rest))]
    (names, shares), ax = zip(*ranked, strict=True), axes(ax)
    ax.barh(range(len(names)), shares, tick_label=list(map(str, names)))
    ax.set(xlabel="share in the predictions", ylim=(len(names) - 0.5, -0.5))
    return ax
