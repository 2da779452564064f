"""Finite networks with random weights, of which the kernels are the limits."""

import jax
import jax.numpy as jnp
import numpy as np

ACTIVATIONS = {"relu": jax.nn.relu, "erf": jax.scipy.special.erf}


def windows(x, sizes):
    """At each position, the channels of all its neighbours side by side."""
    padded = jnp.pad(x, [*(((n - 1) // 2, n // 2) for n in sizes), (0, 0)])
    corners = np.ndindex(*sizes)
    return jnp.concatenate([jax.lax.dynamic_slice(padded, (*c, 0), x.shape) for c in corners], -1)


def forward(layers, x, draw, width):
    """The units after `layers`, with `draw(shape)` for each array of standard normal weights."""
    for layer in layers:
        rank = x.ndim - 1
        sizes = getattr(layer, "size", 1)
        sizes = sizes if isinstance(sizes, tuple) else (sizes,) * rank
        match repr(layer).partition("(")[0]:
            case "dense" | "conv":
                x = windows(x, sizes)
                x = layer.weight_std * x @ draw((x.shape[-1], width)) / x.shape[-1] ** 0.5
                x += layer.bias_std * draw((width,))
            case "pool":
                total = jax.lax.reduce_window(
                    x, 0.0, jax.lax.add, (*sizes, 1), (*sizes, 1), "VALID"
                )
                x = total / jnp.prod(jnp.array(sizes))
            case "global_pool":
                x = x.reshape(-1, x.shape[-1]).mean(axis=0)
            case "flatten":
                x = x.ravel()
            case "residual":
                x += forward(layer.layers, x, draw, width)
            case name:
                x = (ACTIVATIONS.get(name) or layer.function)(x)
    return x


def sampled_kernels(layers, X, rng, count, width):
    """For each network, the mean product of its outputs, and the tangent kernel of the first."""
    shapes = []
    record = lambda shape: shapes.append(shape) or jnp.zeros(shape)
    jax.eval_shape(lambda: forward(layers, X[0], record, width))

    def first(weights, x):
        each = iter(weights)
        outputs = forward(layers, x, lambda _: next(each), width)
        return outputs[0], outputs

    differentiated = jax.jit(jax.vmap(jax.grad(first, has_aux=True), (None, 0)))
    for _ in range(count):
        gradients, outputs = jax.device_get(differentiated([rng.normal(size=s) for s in shapes], X))
        flat = (gradient.reshape(len(X), -1) for gradient in gradients)
        yield outputs @ outputs.T / width, sum(rows @ rows.T for rows in flat)
