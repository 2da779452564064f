"""The cells that do not work, and the reason that each must give. `docs/limits.md` lists them."""

import contextlib

import pytest

import jaxkern as jk
from tests.pairings.axes import KERNELS, LOSSES


def _all_but(choices, *others):
    return [choice for choice in choices if choice not in others]


# A rule holds for a cell that has one of the named choices on each of the named axes.
RULES = [
    ({"kernel": ["strings"], "measurement": ["slopes"]}, "no derivative in them"),
    ({"kernel": ["strings"], "trend": ["linear"]}, "trend needs points made of numbers"),
    ({"kernel": ["conditional"], "trend": ["none", "constant", "own"]}, "only beside a polynomial"),
    ({"kernel": ["outputs"], "loss": ["softmax"]}, "couples the outputs"),
    (
        {"kernel": ["outputs"], "loss": ["censored"], "measurement": ["values"]},
        "needs a kernel with one output",
    ),
    ({"solver": ["Primal"], "kernel": _all_but(KERNELS, "features")}, "explicit features"),
    (
        {"solver": ["StateSpace"], "kernel": _all_but(KERNELS, "markov")},
        "StateSpace (cannot take|needs points)",
    ),
    (
        {"solver": ["StateSpace"], "measurement": ["slopes", "integrals"]},
        "points, not measurements",
    ),
    ({"solver": ["Kronecker"], "kernel": _all_but(KERNELS, "grid")}, "points from jk.grid"),
    ({"solver": ["Kronecker"], "measurement": ["slopes", "integrals"]}, "points from jk.grid"),
    ({"noise": ["errors"], "loss": _all_but(LOSSES, "squared")}, "is for squares"),
    (
        {"noise": ["varying"], "loss": _all_but(LOSSES, "squared", "student_t", "censored")},
        "level of noise",
    ),
    ({"noise": ["varying"], "measurement": ["slopes", "integrals"]}, "measurements have none"),
]
WITHOUT_LIKELIHOOD = "quantile", "hinge", "own"


def refusal(cell):
    """A pattern for the message with which a cell is refused; empty if it is to work."""
    holds = lambda rule: all(getattr(cell, axis) in choices for axis, choices in rule.items())
    return "|".join(reason for rule, reason in RULES if holds(rule))


def expecting(reason):
    return pytest.raises(jk.InputError, match=reason) if reason else contextlib.nullcontext()
