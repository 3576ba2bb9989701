"""Trains a small residual network with batch norm on scikit-learn's 8x8 digits, in NumPy."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pyconv

Array = NDArray[Any]

EPOCHS, BATCH, LEARNING_RATE, MOMENTUM = 8, 32, 0.03, 0.9
LAYOUTS: dict[str, Any] = {"layout": "NHWC", "filter_layout": "HWIO"}

rng = np.random.default_rng(0)


class Parameter:
    """Trained by SGD with momentum."""

    def __init__(self, value: Array) -> None:
        self.value = value.astype(np.float32)
        self.velocity = np.zeros_like(self.value)

    def step(self, gradient: Any, rate: float) -> None:
        self.velocity = MOMENTUM * self.velocity + gradient
        self.value -= rate * self.velocity


def weights(*shape: int, gain: float = 2) -> Parameter:
    return Parameter(rng.standard_normal(shape) * math.sqrt(gain / math.prod(shape[:-1])))


class Layer:
    """A 3x3 convolution, batch norm, an optional residual, and ReLU."""

    def __init__(self, c: int, k: int, stride: int = 1) -> None:
        self.w = weights(3, 3, c, k)
        self.scale, self.shift = Parameter(np.ones(k)), Parameter(np.zeros(k))
        self.running = np.float32([[0] * k, [1] * k])  # the mean and the variance, for inference
        self.geometry = {"stride": stride, "padding": 1, **LAYOUTS}

    def forward(self, x: Array, training: bool, residual: Array | None = None) -> Array:
        self.x, self.z = x, pyconv.conv(x, self.w.value, **self.geometry)
        self.options: dict[str, Any] = {"residual": residual, "activation": "relu"}
        self.options |= {"scale": self.scale.value, "shift": self.shift.value, "layout": "NHWC"}
        given = None if training else self.running
        y, *self.statistics = pyconv.norm(self.z, statistics=given, **self.options)
        if training:
            self.running += 0.1 * (self.statistics - self.running)
        return y

    def backward(self, dy: Array, rate: float) -> tuple[Any, Any]:
        """Takes a step, and returns the gradients of x and of the residual."""
        dz, dscale, dshift, dresidual = pyconv.norm_backward(
            self.z, dy, *self.statistics, **self.options
        )
        dx, dw, _ = pyconv.conv_backward(
            self.x, self.w.value, dz, needs=(True, True, False), **self.geometry
        )
        for parameter, gradient in ((self.w, dw), (self.scale, dscale), (self.shift, dshift)):
            parameter.step(gradient, rate)
        return dx, dresidual


class Block:
    """A layer that changes the size, and then two more with a shortcut around them."""

    def __init__(self, c: int, k: int, stride: int) -> None:
        self.entry, self.first, self.second = Layer(c, k, stride), Layer(k, k), Layer(k, k)

    def forward(self, x: Array, training: bool) -> Array:
        x = self.entry.forward(x, training)
        return self.second.forward(self.first.forward(x, training), training, residual=x)

    def backward(self, dy: Array, rate: float) -> Any:
        dy, dshortcut = self.second.backward(dy, rate)
        dy, _ = self.first.backward(dy, rate)
        return self.entry.backward(dy + dshortcut, rate)[0]


class Network:
    def __init__(self) -> None:
        self.blocks = [Block(1, 16, stride=1), Block(16, 32, stride=2)]  # 8x8x16, then 4x4x32
        self.head = weights(4, 4, 32, 10, gain=0.1)

    def logits(self, x: Array, *, training: bool) -> Array:
        for block in self.blocks:
            x = block.forward(x, training)
        self.features = x
        return pyconv.conv(x, self.head.value, **LAYOUTS)[:, 0, 0]

    def backward(self, dlogits: Array, rate: float) -> None:
        dy: Any = dlogits[:, None, None]
        dy, dw, _ = pyconv.conv_backward(self.features, self.head.value, dy, **LAYOUTS)
        self.head.step(dw, rate)
        for block in reversed(self.blocks):
            dy = block.backward(dy, rate)


def train_step(network: Network, images: Array, labels: Array, rate: float) -> None:
    logits = network.logits(images, training=True)
    softmax = np.exp(logits - logits.max(1, keepdims=True))
    softmax /= softmax.sum(1, keepdims=True)
    softmax[np.arange(len(labels)), labels] -= 1  # the gradient of the cross-entropy
    network.backward(softmax / len(labels), rate)


def main() -> None:
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    network = Network()
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(train_labels)), len(train_labels) // BATCH):
            train_step(network, train_images[batch], train_labels[batch], rate)
        accuracy = np.mean(network.logits(test_images, training=False).argmax(1) == test_labels)
        print(f"epoch {epoch + 1}: {accuracy:.1%} of the held-out images are right")


if __name__ == "__main__":
    main()
