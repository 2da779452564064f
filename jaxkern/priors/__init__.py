"""Priors on parameters. Pass one as `prior=` to `jk.positive` or `jk.bounded`.

Anything else with a `log_prob`, as NumPyro's distributions have, is a prior too. A prior's own
numbers are never learned.
"""

from jaxkern.priors._densities import gamma, log_normal, normal

__all__ = ["gamma", "log_normal", "normal"]
