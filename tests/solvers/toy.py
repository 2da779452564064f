"""A whole solver, from public names alone: Gaussian elimination."""

import jax
import jax.numpy as jnp

import jaxkern as jk


class EliminationFactor(jk.solvers.Factor):
    lu: tuple[jax.Array, jax.Array]

    def solve(self, b):
        return jax.scipy.linalg.lu_solve(self.lu, b)

    def log_det(self):
        return jnp.sum(jnp.log(jnp.abs(jnp.diagonal(self.lu[0]))))


class Elimination(jk.solvers.Solver):
    def factor(self, system):
        return EliminationFactor(system, jax.scipy.linalg.lu_factor(system.matrix()))
