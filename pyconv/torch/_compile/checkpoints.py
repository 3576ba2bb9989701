"""Checkpointed regions.

Dynamo's operator for one counts on Inductor to replay random numbers. Run as it is, it would
recompute with other dropout masks, and give wrong gradients. So eager's `checkpoint` takes over.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint

from .. import _private
from .effects import changed_inputs


def _run(body: Callable[..., Any], changed: list[int], *arguments: Any, **options: Any) -> Any:
    """Dynamo makes arguments of buffers too, but `checkpoint` refuses one that changes."""
    held = {i: arguments[i] for i in changed}

    def region(*given: Any) -> Any:
        return body(*(held.get(i, each) for i, each in enumerate(given)))

    passed = (None if i in held else each for i, each in enumerate(arguments))
    return checkpoint(region, *passed, **{"use_reentrant": False, **options})


def use_eager_checkpoints(
    module: fx.GraphModule, rewrite: Callable[[fx.GraphModule, bool], fx.GraphModule]
) -> None:
    """`rewrite` is told whether a body may be fused: a selective policy must see its operators."""
    for node in module.graph.nodes:
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:
            attribute, *arguments = node.args
            body = getattr(module, attribute.target)
            selective = _private.checkpoint_options(body)
            setattr(module, attribute.target, rewrite(body, not selective))
            node.args = attribute, changed_inputs(body.graph), *arguments
            node.target, node.kwargs = _run, {**node.kwargs, **selective}
