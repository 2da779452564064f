"""The posterior of one term of a sum of kernels."""

import operator
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._inference.laplace.outputs import OutputsPosterior
from jaxkern._inference.laplace.skew import CorrectedPosterior
from jaxkern._inference.laplace.softmax import SoftmaxPosterior
from jaxkern._inference.trend import TrendPosterior
from jaxkern._kernel.algebra import Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.stored import replace
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._posterior import ExactPosterior, Factorize, Posterior


class TermPosterior(ExactPosterior):
    """Its system has the kernel of the term, and its factor is that of the `whole` sum."""

    whole: Kernel

    def prepared(self, factorize: Factorize, system: System) -> Self:
        return super().prepared(factorize, replace(system, kernel=self.whole))

    def factor_of(self, system: System) -> Factor:
        return super().factor_of(replace(system, kernel=self.whole))


def term_of(k: Kernel, index: Any, *, keeps_features: bool = False) -> Kernel:
    """A term of the outermost sum, under any scales around that. The others may stay, times 0."""
    if isinstance(k, Scaled):
        return replace(k, kernel=term_of(k.kernel, index, keeps_features=keeps_features))
    terms = k.terms if isinstance(k, Sum) else (k,)
    try:
        place = range(len(terms))[operator.index(index)]
    except (IndexError, TypeError):
        raise InputError(
            f"The kernel has the terms 0 to {len(terms) - 1}, and no term {index!r}. It is {k}."
        ) from None
    if keeps_features:
        return Sum(tuple(term if i == place else 0 * term for i, term in enumerate(terms)))
    return terms[place]


def of_term(posterior: Posterior, whole: Kernel) -> Posterior:
    """`posterior`, to be asked with the kernel of one term. The trend is no part of a term."""
    if isinstance(posterior, CorrectedPosterior | OutputsPosterior | TrendPosterior):
        is_part = lambda node: isinstance(node, Posterior) and node is not posterior
        change = lambda node: of_term(node, whole) if is_part(node) else node
        own: Any = jax.tree.map(change, posterior, is_leaf=is_part)
        if getattr(own, "trend", None) is None:
            return own
        if isinstance(own, SoftmaxPosterior) and own.precision is None:
            raise InputError(
                "Under softmax beside a trend, only Primal and Nystrom give a component. Put the "
                "trend in the kernel, as jk.constant() or jk.linear(), or use the logistic loss."
            )
        return replace(own, trend=replace(own.trend, mix=jnp.zeros_like(own.trend.mix)))
    if posterior.centres is not None or posterior.feature_weights is not None:
        return posterior  # It holds all that it needs of the whole sum.
    if not hasattr(posterior, "coefficients"):
        raise InputError(
            "Under Vecchia a prediction is no sum over the terms of the kernel. For components, "
            "solve again with model.kernel and an exact solver or jk.solvers.Nystrom(centers)."
        )
    factor = posterior.factor if isinstance(posterior, ExactPosterior) else None
    return TermPosterior(posterior.report, posterior.coefficients, whole, factor=factor)
