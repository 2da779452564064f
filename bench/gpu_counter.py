"""Count the work in the program that XLA compiles for an H100. It needs `jax[cuda12]`, but no GPU.

These are counts and not times. Autotuning is off and caches are ignored. A loop whose length
depends on the data counts as one turn, and a branch as the worse of its sides in each count.
"""

import functools
import json
import math
import operator
import re
import time
from collections import Counter
from typing import NamedTuple

import jax
from jax.experimental import topologies

from jaxkern._runtime.effort import GPU_OPTIONS

# XLA's GpuTargetConfigProto for an H100 with 80 GB.
_TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 12 minor: 9 }
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  clock_rate_ghz: 1.98  core_count: 132  fpus_per_core: 128
  memory_bandwidth: 3352320000000  device_memory_size: 85000000000  l2_cache_size: 52428800
  threads_per_core_limit: 2048  threads_per_block_limit: 1024  threads_per_warp: 32
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
_NO_LAUNCH = re.compile(
    r"parameter|constant|bitcast|tuple|get-tuple-element|opt-barrier|after-all|add-dependency|.*-done"
)
_HEADER = re.compile(r"(?P<entry>ENTRY )?%?(?P<name>[\w.-]+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)")
_WORKSPACE = re.compile(r", s8\[\d+\]")  # cuBLAS is handed this scratch space beside its result.
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


class Cost(NamedTuple):
    """What one call of a compiled function asks of the device."""

    launches: int
    waits: int  # For the host, which decides each branch and each turn of an open loop.
    bytes: int  # Read from and written to the device's memory.
    flops: int  # In matrix products, triangular solves and Cholesky factorisations.
    sorted: int  # Entries that pass through a sort.
    shapes: int  # Of matrix products. With Triton, XLA writes and tunes a kernel for each.
    triton_products: int
    temporary_bytes: int
    compile_seconds: float


class _Instruction(NamedTuple):
    """One line of HLO text."""

    type: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def shape(self):
        """That of the result, or of its first array."""
        return _numbers(_ARRAY.search(self.type)[2])

    @property
    def bytes(self):
        arrays = _ARRAY.findall(_WORKSPACE.sub("", self.type))
        return sum(math.prod(_numbers(shape)) * int(bits or 8) // 8 for bits, shape in arrays)

    def named(self, *keys):
        """The names or numbers that these attributes hold."""
        values = re.findall(rf"\b(?:{'|'.join(keys)})=(\{{.*?\}}|\S+)", self.attributes)
        return re.findall(r"[\w.-]+", " ".join(values))


def compile_for_h100(function, *arguments, options=GPU_OPTIONS):
    """The arguments are pytrees of arrays or of `jax.ShapeDtypeStruct`s.

    The `options` are by default those of the library's own programs. A user's `jit` has none.
    """
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(topology.devices[0])
    on_device = lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
    abstract = jax.tree.map(on_device, jax.eval_shape(lambda given: given, arguments))
    return jax.jit(function).lower(*abstract).compile(options | {"xla_gpu_autotune_level": "0"})


def cost(function, *arguments, **options):
    start = time.process_time()
    executable = compile_for_h100(function, *arguments, **options)
    seconds = time.process_time() - start
    temporary = executable.memory_analysis().temp_size_in_bytes
    return count(executable.as_text())._replace(temporary_bytes=temporary, compile_seconds=seconds)


def count(text):
    """The cost of an optimised HLO module, but for its memory and its compile time."""
    module = {}
    for line in text.splitlines():
        if header := _HEADER.match(line):
            body = module[header["entry"] or header["name"]] = {}
        elif module and (match := _INSTRUCTION.match(line)):
            name, result, opcode, operands, attributes = match.groups()
            body[name] = _Instruction(
                result, opcode, re.findall(r"%([\w.-]+)", operands), attributes
            )
    totals = _count_body(module, "ENTRY ")
    totals["shapes"] = sum(isinstance(key, tuple) for key in totals)
    totals["triton_products"] = len(re.findall(r'"kind":"__triton\w*gemm', text))
    return Cost(*(totals[field] for field in Cost._fields))


def _count_body(module, name):
    body = module[name]
    return sum((_count_step(module, body, step) for step in body.values()), Counter())


def _count_step(module, body, step):
    if _NO_LAUNCH.fullmatch(step.opcode):
        return Counter()
    inner = lambda *keys: [_count_body(module, name) for name in step.named(*keys)]
    match step.opcode:
        case "while":
            known = re.search(r'known_trip_count":\{"n":"(\d+)', step.attributes)
            if not known:
                return inner("body")[0] + Counter(waits=1)
            return Counter({key: int(known[1]) * each for key, each in inner("body")[0].items()})
        case "conditional":
            sides = inner("branch_computations", "true_computation", "false_computation")
            return functools.reduce(operator.or_, sides) + Counter(waits=1)
        case "call" | "async-start":
            return inner("to_apply", "calls")[0]
        case "dynamic-update-slice":
            return Counter(launches=1, bytes=2 * body[step.operands[1]].bytes)
        case "fusion" | "fusion-start":
            fused = module[step.named("calls")[0]]
            *_, root = fused.values()
            moved = root.bytes + sum(_fused_bytes(fused, name) for name in fused)
            work = (_arithmetic(fused, part) for part in fused.values())
            return sum(work, Counter(launches=1, bytes=moved))
    moved = step.bytes + sum(body[name].bytes for name in step.operands)
    return Counter(launches=1, bytes=moved) + _arithmetic(body, step)


def _fused_bytes(fused, name):
    """An input costs what is read of it, and an update in place only what it writes."""
    step = fused[name]
    if step.opcode == "dynamic-update-slice":
        return fused[step.operands[1]].bytes - step.bytes
    return min(step.bytes, _bytes_read(fused, name)) if step.opcode == "parameter" else 0


def _bytes_read(fused, name):
    def by(user, step):
        if step.opcode == "bitcast":
            return _bytes_read(fused, user)
        if step.operands[0] == name and step.opcode in ("slice", "dynamic-slice", "gather"):
            return step.bytes
        is_overwritten = step.operands[0] == name and step.opcode == "dynamic-update-slice"
        return 0 if is_overwritten else math.inf

    return sum([by(*item) for item in fused.items() if name in item[1].operands] or [math.inf])


def _arithmetic(body, step):
    target = "".join(re.findall(r'custom_call_target="(.*?)"', step.attributes)) or step.opcode
    shapes = [body[name].shape for name in step.operands if _ARRAY.search(body[name].type)]
    if re.search("sort|topk", target, re.IGNORECASE):
        return Counter(sorted=math.prod(shapes[0]))
    if re.search("potrf|cholesky", target):
        return Counter(flops=math.prod(shapes[0]) * shapes[0][-1] // 3)
    if "triangularSolve" in target:
        return Counter(flops=math.prod(shapes[1]) * shapes[0][-1])
    if re.search("gemm|matmul", target):
        axes = json.loads(re.search(r'lhs_contracting_dimensions":(\[.*?\])', step.attributes)[1])
    elif target == "dot":
        axes = step.named("lhs_contracting_dims")
    else:
        return Counter()
    summed = math.prod(shapes[0][int(a)] for a in axes)
    return Counter({"flops": 2 * math.prod(step.shape) * summed, (*step.shape, summed): 1})


def _numbers(text):
    return [int(number) for number in text.split(",") if number]
