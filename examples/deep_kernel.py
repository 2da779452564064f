"""Train a network inside a kernel on scikit-learn's digits, in a plain optax loop.

Each step solves ridge on one half of a batch and is scored on the other, so the gradient flows
through the solve and into the network.
"""

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxkern as jk

X, labels = load_digits(return_X_y=True)
X, X_test, labels, labels_test = train_test_split(X / 16, labels, random_state=0)
Y = np.eye(10)[labels]

network = eqx.nn.MLP(64, 16, width_size=128, depth=1, key=jax.random.key(0))
k = jk.warp(jk.gaussian(), network)
optimizer = optax.adam(3e-3)


def loss(k, X, Y):
    model = jk.ridge(k, X[::2], Y[::2], penalty=0.1)
    return ((model.predict(X[1::2]) - Y[1::2]) ** 2).sum(axis=1).mean()


@jax.jit
def step(k, state, X, Y):
    value, gradient = jax.value_and_grad(loss)(k, X, Y)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(k, updates), state, value


def accuracy(k):
    return np.mean(jk.ridge(k, X, Y, penalty=0.1).predict(X_test).argmax(axis=1) == labels_test)


print(f"Test accuracy before training: {accuracy(k):.3f}")
state, generator = optimizer.init(k), np.random.default_rng(0)
for number in range(1, 301):
    rows = generator.choice(len(X), 256, replace=False)
    k, state, value = step(k, state, X[rows], Y[rows])
    if number % 100 == 0:
        print(f"Step {number}: loss {value:.4f}")
print(f"Test accuracy after training: {accuracy(k):.3f}")
