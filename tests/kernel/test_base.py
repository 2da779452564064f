"""What all kernels share."""

import functools
import warnings

import jax
import jax.numpy as jnp
import pytest

import jaxkern as jk


def test_nesting_has_a_limit_and_the_process_lives_on():
    k = jk.gaussian()
    for _ in range(100):
        k = k**1
    assert k(0.0, 0.0) == 1 and repr(k).count("**") == 100
    refusal = pytest.raises(jk.InputError, match="at most 300 deep")
    with pytest.warns(UserWarning, match="over 100 deep"), refusal:
        for _ in range(900):
            k = k**1
    assert jk.gaussian()(0.0, 0.0) == 1


class Linen:
    """It stands for `flax.linen.Module`, whose variables live outside it or are bound to it."""

    __module__ = "flax.linen.module"

    def apply(self, variables, x):
        return variables["w"] * x

    def __call__(self, x):
        return x


def test_linen_module_that_would_not_be_trained_is_told_how():
    module, variables = type("Net", (Linen,), {})(), {"w": jnp.array(2.0)}
    for hidden in module, functools.partial(module.apply, variables):
        with pytest.warns(UserWarning, match=r"Partial\(module.apply, variables\)"):
            jk.warp(jk.linear(), hidden)
    with warnings.catch_warnings(action="error"):
        k = jk.warp(jk.linear(), jax.tree_util.Partial(module.apply, variables))
    assert jax.tree.leaves(jax.grad(lambda k: k(1.0, 3.0))(k)) == [12]
