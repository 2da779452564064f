"""Bring a pendulum upright at the least cost: θ″ = sin θ − 0.1 θ′ + u, cost θ² + θ′² + u²."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

states, _ = jk.pde.box([-3, -3], [3, 3], 600, 0)
controller = jk.control.solve(
    jk.gaussian(1.0),
    states,
    drift=lambda x: jnp.array([x[1], jnp.sin(x[0]) - 0.1 * x[1]]),
    actuation=lambda x: jnp.array([[0.0], [1.0]]),
    state_cost=lambda x: x @ x,
    control_cost=1.0,
)
times = np.linspace(0, 15, 300)
path = controller.simulate([2.5, 0.0], times)
print(f"Cost from rest at θ = 2.5: {path.cost:.3f}; predicted {controller.value([2.5, 0.0]):.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
jk.plot.field(controller.value, states, ax=left)
left.plot(*path.states.T, "w")
left.set(title="cost to go, and the path", xlabel="θ", ylabel="θ′")
right.plot(times, np.column_stack([path.states, path.controls]), label=["θ", "θ′", "u"])
right.set(xlabel="time", ylabel="state and control")
right.legend()
figure.savefig("pendulum.png", dpi=120)
