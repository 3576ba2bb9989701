"""ResNets in Flax, and their training step, on any conv_general_dilated."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn

Convolve = Callable[..., jax.Array]

CLASSES = 1000
# Each convolution of a block, as its kernel size and a multiple of the stage's width.
BASIC, BOTTLENECK = ((3, 1), (3, 1)), ((1, 1), (3, 1), (1, 4))
DEPTHS = {10: (BASIC, (1, 1, 1, 1)), 18: (BASIC, (2, 2, 2, 2)), 50: (BOTTLENECK, (3, 4, 6, 3))}


class ResNet(nn.Module):
    convolve: Convolve
    depth: int

    def unit(self, x: jax.Array, k: int, size: int, stride: int) -> jax.Array:
        conv = nn.Conv(k, (size, size), stride, use_bias=False, conv_general_dilated=self.convolve)
        return nn.BatchNorm(use_running_average=False)(conv(x))

    def block(self, x: jax.Array, width: int, stride: int) -> jax.Array:
        """The first 3x3 convolution takes the stride."""
        y, strides = x, iter([stride, 1])
        for index, (size, multiple) in enumerate(DEPTHS[self.depth][0]):
            step = next(strides) if size == 3 else 1
            y = self.unit(nn.relu(y) if index else y, width * multiple, size, step)
        return nn.relu(y + (x if x.shape == y.shape else self.unit(x, y.shape[-1], 1, stride)))

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.max_pool(nn.relu(self.unit(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
        for stage, blocks in enumerate(DEPTHS[self.depth][1]):
            for index in range(blocks):
                x = self.block(x, 64 << stage, 2 if stage and not index else 1)
        return nn.Dense(CLASSES)(x.mean((1, 2)))


class Training:
    """Starts from the same weights, and keeps to the same batch, whatever convolves."""

    def __init__(self, convolve: Convolve, depth: int, batch: int, size: int) -> None:
        rng = np.random.default_rng(0)
        images = rng.standard_normal((batch, size, size, 3), np.float32)
        self.batch = jax.device_put((images, rng.integers(CLASSES, size=batch)))
        self.model, self.optimizer = ResNet(convolve, depth), optax.sgd(1e-3, momentum=0.9)

        # Flax's own initializers take longer to compile than the step does.
        def draw(like: Any) -> jax.Array:
            values = rng.standard_normal(like.shape, np.float32)
            fan_in = values.size / like.shape[-1]
            return jax.numpy.array(values / fan_in**0.5)

        variables = jax.tree.map(draw, jax.eval_shape(self.model.init, jax.random.key(0), images))
        params = variables["params"]
        self.state = params, variables["batch_stats"], jax.jit(self.optimizer.init)(params)

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def _update(self, state: Any, images: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
        params, stats, momentum = state

        def loss_of(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params, "batch_stats": stats}
            logits, changed = self.model.apply(variables, images, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

        (loss, changed), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, momentum = self.optimizer.update(gradients, momentum)
        return (optax.apply_updates(params, updates), changed["batch_stats"], momentum), loss

    def step(self) -> float:
        self.state, loss = jax.block_until_ready(self._update(self.state, *self.batch))
        return float(loss)
