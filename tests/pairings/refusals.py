"""The cells that do not work, and the reason that each must give. `docs/limits.md` lists them."""

import contextlib

import pytest

import jaxkern as jk

# A rule holds for a cell that has one of the named choices on each of the named axes.
RULES = [
    ({"kernel": ["strings"], "measurement": ["slopes"]}, "no derivative in them"),
    ({"kernel": ["strings"], "trend": ["linear"]}, "trend needs points made of numbers"),
    ({"kernel": ["conditional"], "trend": ["none", "constant", "own"]}, "only beside a polynomial"),
    ({"kernel": ["outputs"], "loss": ["softmax"]}, "couples the outputs"),
    (
        {
            "solver": ["Primal"],
            "kernel": ["radial", "markov", "function", "conditional", "strings", "outputs"],
        },
        "explicit features",
    ),
    (
        {
            "solver": ["StateSpace"],
            "kernel": ["radial", "features", "function", "conditional", "strings", "outputs"],
        },
        "StateSpace (cannot take|needs points)",
    ),
    (
        {"solver": ["StateSpace"], "measurement": ["slopes", "integrals"]},
        "points, not measurements",
    ),
]
WITHOUT_LIKELIHOOD = "quantile", "hinge", "own"


def refusal(cell):
    """A pattern for the message with which a cell is refused; empty if it is to work."""
    holds = lambda rule: all(getattr(cell, axis) in choices for axis, choices in rule.items())
    return "|".join(reason for rule, reason in RULES if holds(rule))


def expecting(reason):
    return pytest.raises(jk.InputError, match=reason) if reason else contextlib.nullcontext()
