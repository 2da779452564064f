import pathlib
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._runtime import device
from jaxkern._runtime.device import Device, by_platform, imitating, sized


@pytest.mark.parametrize(
    "platform, kept, dropped", [("cpu", "sine", "tanh"), ("cuda", "tanh", "sine")]
)
def test_a_program_holds_the_route_of_its_platform(platform, kept, dropped):
    route = lambda x: by_platform(cpu=lambda: jnp.sin(x), accelerator=lambda: jnp.tanh(x))
    text = jax.export.export(jax.jit(route), platforms=[platform])(1.0).mlir_module()
    assert f"stablehlo.{kept}" in text and f"stablehlo.{dropped}" not in text


def test_each_route_is_traced_once():
    traced = []
    inner = lambda size: sized(lambda other: traced.append((size, other)), cpu=3, accelerator=4)
    jax.make_jaxpr(lambda: sized(inner, cpu=1, accelerator=2))()
    assert sorted(traced) == [(1, 3), (2, 4)]


def test_work_on_the_host_is_not_judged_by_the_device():
    ring = np.roll(np.eye(100), 1, axis=0)
    with imitating(Device("gpu", 1e5)):  # SciPy needs 3.2e5 bytes.
        k = jk.graphs.matern(ring + ring.T, 1.5)
    np.testing.assert_allclose(k(0, 0), 1)


def test_a_container_limits_a_dense_solve(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n", "ascii")
    (tmp_path / "limit").write_text("1000000000\n", "ascii")
    monkeypatch.setattr(
        device, "_CONTAINER_LIMITS", [tmp_path / n for n in ("none", "limit", "absent")]
    )
    monkeypatch.setattr(device, "_container_bytes", device._container_bytes.__wrapped__)
    assert device.host_bytes() == 1e9
    with (
        jax.default_device("cpu"),
        pytest.raises(jk.InputError, match=r"has 1\.0 GB.*ConjugateGradient"),
    ):
        jk.ridge(jk.gaussian(), np.zeros(7000), np.zeros(7000), 1, solver=jk.solvers.Cholesky())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how many addresses are in use")
def test_a_limit_on_addresses_counts_those_in_use(monkeypatch):
    used = 1024 * int(
        re.search(r"VmSize:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    )
    monkeypatch.setattr("resource.getrlimit", lambda _: (used + 10**9, -1))
    assert device.host_bytes() == pytest.approx(1e9, rel=0.1)
