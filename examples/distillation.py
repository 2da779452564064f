"""Distil scikit-learn's digits into ten images, by gradient descent through the ridge solve.

Ridge regression on the ten, under the tangent kernel of a wide ReLU network, should fit all the
training digits (Nguyen, Chen and Lee, 2021). The ten start as the mean digit, and their labels are
learned too. The picture shows more ink than the mean in red, and less in blue.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from matplotlib.colors import CenteredNorm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxkern as jk
from jaxkern.neural import dense, ntk, relu

X, labels = load_digits(return_X_y=True)
X, X_test, labels, labels_test = train_test_split(X / 16, labels, random_state=0)
centre = X.mean(axis=0)
X, X_test = X - centre, X_test - centre

k = ntk(dense(1.4, 0.1), relu(), dense(1.4, 0.1), relu(), dense())
optimizer = optax.adam(0.03)


def scores(distilled, X):
    images, targets = distilled
    return jk.ridge(k, images, targets, penalty=1e-3).predict(X)


def loss(distilled):
    return optax.softmax_cross_entropy_with_integer_labels(scores(distilled, X), labels).mean()


@jax.jit
def step(distilled, state):
    updates, state = optimizer.update(jax.grad(loss)(distilled), state)
    return optax.apply_updates(distilled, updates), state


def accuracy(distilled):
    return np.mean(scores(distilled, X_test).argmax(axis=1) == labels_test)


distilled = jnp.zeros((10, 64)), jnp.eye(10)
state = optimizer.init(distilled)
for _ in range(200):
    distilled, state = step(distilled, state)

real = X[[np.argmax(labels == digit) for digit in range(10)]], np.eye(10)
sets = {"real": real, "distilled": distilled}
figure = plt.figure(figsize=(8, 2.4), layout="constrained")
for row, (name, chosen) in zip(figure.subfigures(2), sets.items(), strict=True):
    print(title := f"Ten {name} images: test accuracy {accuracy(chosen):.3f}")
    row.suptitle(title)
    for ax, image in zip(row.subplots(1, 10), chosen[0], strict=True):
        ax.imshow(image.reshape(8, 8), cmap="RdBu_r", norm=CenteredNorm())
        ax.set(xticks=[], yticks=[])
figure.savefig("distillation.png", dpi=120)
