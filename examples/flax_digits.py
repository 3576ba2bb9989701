"""Trains a small Flax CNN on scikit-learn's 8x8 digits, with pyconv for its convolutions."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pyconv.jax

EPOCHS, BATCH = 12, 32

# The only line that names pyconv.
Conv = functools.partial(nn.Conv, conv_general_dilated=pyconv.jax.conv_general_dilated)


class Network(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(Conv(32, (3, 3))(x))
        x = nn.relu(Conv(64, (3, 3), strides=2)(x))
        return nn.Dense(10)(x.reshape(len(x), -1))


network, optimizer = Network(), optax.adam(3e-3)


@jax.jit
def step(params: Any, state: Any, images: jax.Array, labels: jax.Array) -> tuple[Any, Any, Any]:
    def loss_of(params: Any) -> jax.Array:
        logits = network.apply(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(params)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


def main() -> None:
    digits = load_digits()
    images = digits.images[..., None].astype(np.float32) / 16
    x, test_x, labels, test_labels = train_test_split(images, digits.target, random_state=0)
    params = jax.jit(network.init)(jax.random.key(0), x[:1])
    state, rng = optimizer.init(params), np.random.default_rng(0)
    for epoch in range(EPOCHS):
        losses = []
        for batch in rng.choice(len(x), (len(x) // BATCH, BATCH), replace=False):
            params, state, loss = step(params, state, x[batch], labels[batch])
            losses.append(loss)
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}")
    right = jax.jit(network.apply)(params, test_x).argmax(-1) == test_labels
    print(f"test accuracy {right.mean():.1%}")


if __name__ == "__main__":
    main()
