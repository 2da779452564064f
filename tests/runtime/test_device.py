import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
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
