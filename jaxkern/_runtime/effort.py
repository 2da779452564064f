"""How hard XLA works on a program. On a small one, optimising costs more than it saves."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

# Unoptimised, a program that computes so many numbers, in arrays so small, takes about 10 ms longer
# in each call, and about a second less to compile.
_FEW_NUMBERS, _SMALL_ARRAY = 2**24, 2**20
_UNOPTIMIZED = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# JAX 0.10 still has an older code generator. It takes half the time, and only on the largest arrays
# is its code slower.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_LARGE_ARRAY = 2**24
# XLA would write a Triton kernel for each shape of product and tune it, which can take minutes.
# Without Triton it calls cuBLAS.
GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False}


class Effort(NamedTuple):
    """Whether a CPU's program is small, and the options to compile it with."""

    is_small: bool
    options: dict[str, Any]

    @classmethod
    def of(cls, program: Any) -> "Effort":
        operations = list(_operations(program, 1))
        numbers = sum(size * times for size, times in operations if size)
        largest = max((size for size, _ in operations), default=0)
        if numbers < _FEW_NUMBERS and largest <= _SMALL_ARRAY:
            return cls(True, _OLDER | _UNOPTIMIZED)
        return cls(False, _OLDER if largest <= _LARGE_ARRAY else {})


def _operations(node: Any, times: float) -> Iterator[tuple[int, float]]:
    """The size of each result in a traced program, and how often it is computed.

    A primitive that does more than one operation for each number says so in its `cost`.
    """
    if isinstance(node, tuple | list):
        for item in node:
            yield from _operations(item, times)
    for equation in getattr(node, "eqns", ()):
        name, settings = equation.primitive.name, equation.params
        turns = math.inf if name == "while" else settings["length"] if name == "scan" else 1
        if inner := list(_operations(list(settings.values()), times * max(turns, 1))):
            yield from inner
            continue
        cost = getattr(equation.primitive, "cost", lambda **_: 1)(**settings)
        for output in equation.outvars:
            yield math.prod(getattr(output.aval, "shape", ())), times * cost
