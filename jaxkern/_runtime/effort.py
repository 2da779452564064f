"""How hard XLA works on a CPU's program. On a small one, optimising costs more than it saves."""

import math
from typing import Any

import jax

# Unoptimised, a program that computes so many numbers takes about 10 ms longer in each call, and
# about a second less to compile.
_FEW_NUMBERS = 2**24
_UNOPTIMIZED = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# JAX 0.10 still has an older code generator, which takes half the time for code that is as fast.
_ALWAYS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def is_small(program: Any) -> bool:
    """Whether a traced program computes few numbers."""
    return _numbers(program) < _FEW_NUMBERS


def compiler_options(is_small: bool) -> dict[str, Any]:
    return _ALWAYS | (_UNOPTIMIZED if is_small else {})


def _numbers(node: Any) -> float:
    """How many numbers the operations in `node` compute. A loop of unknown length has no bound.

    A primitive that does more than one operation for each number says so in its `cost`.
    """
    if isinstance(node, tuple | list):
        return sum(map(_numbers, node))
    total = 0.0
    for equation in getattr(node, "eqns", ()):
        if equation.primitive.name == "while":
            return math.inf
        settings = equation.params
        sizes = sum(math.prod(getattr(output.aval, "shape", ())) for output in equation.outvars)
        cost = getattr(equation.primitive, "cost", lambda **_: 1)(**settings)
        turns = settings["length"] if equation.primitive.name == "scan" else 1
        total += turns * _numbers(list(settings.values())) or cost * sizes
    return total
