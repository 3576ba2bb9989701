"""Trains a small CNN on scikit-learn's 8x8 digits, in plain NumPy and pyconv's three passes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pyconv

Array = NDArray[Any]

EPOCHS, BATCH, LEARNING_RATE, MOMENTUM = 12, 32, 0.03, 0.9


class Layer:
    """A convolution on NHWC images, with or without ReLU, trained by SGD with momentum."""

    def __init__(self, w: Array, *, relu: bool, **geometry: Any) -> None:
        self.w, self.bias = w, np.zeros(w.shape[-1], w.dtype)
        self.w_velocity, self.bias_velocity = np.zeros_like(self.w), np.zeros_like(self.bias)
        self.relu = relu
        self.options = {"layout": "NHWC", "filter_layout": "HWIO", **geometry}

    def forward(self, x: Array) -> Array:
        self.x = x
        self.y = pyconv.conv(
            x, self.w, self.bias, activation="relu" if self.relu else None, **self.options
        )
        return self.y

    def backward(self, dy: Array, rate: float) -> Array:
        """Takes a step, and returns the gradient for the layer before."""
        if self.relu:
            dy = dy * (self.y > 0)
        dx = pyconv.conv_backward_data(dy, self.w, self.x.shape, **self.options)
        dw = pyconv.conv_backward_weight(self.x, dy, self.w.shape, **self.options)
        db = pyconv.conv_backward_bias(dy, **self.options)
        self.w_velocity = MOMENTUM * self.w_velocity + dw
        self.bias_velocity = MOMENTUM * self.bias_velocity + db
        self.w -= rate * self.w_velocity
        self.bias -= rate * self.bias_velocity
        return dx


def make_network(rng: np.random.Generator) -> list[Layer]:
    def weights(*shape: int) -> Array:
        return rng.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[:-1]))

    return [
        Layer(weights(3, 3, 1, 32), relu=True, padding=1),  # 8x8x32
        Layer(weights(3, 3, 32, 64), relu=True, padding=1, stride=2),  # 4x4x64
        Layer(weights(4, 4, 64, 10), relu=False),  # 1x1x10
    ]


def logits_of(network: list[Layer], images: Array) -> Array:
    for layer in network:
        images = layer.forward(images)
    return images[:, 0, 0]


def train_step(network: list[Layer], images: Array, labels: Array, rate: float) -> None:
    logits = logits_of(network, images)
    softmax = np.exp(logits - logits.max(1, keepdims=True))
    softmax /= softmax.sum(1, keepdims=True)
    softmax[np.arange(len(labels)), labels] -= 1  # the gradient of the cross-entropy
    gradient = softmax[:, None, None] / len(labels)
    for layer in reversed(network):
        gradient = layer.backward(gradient, rate)


def main() -> None:
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    rng = np.random.default_rng(0)
    network = make_network(rng)
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(train_labels)), len(train_labels) // BATCH):
            train_step(network, train_images[batch], train_labels[batch], rate)
        accuracy = np.mean(logits_of(network, test_images).argmax(1) == test_labels)
        print(f"epoch {epoch + 1}: {accuracy:.1%} of the held-out images are right")


if __name__ == "__main__":
    main()
