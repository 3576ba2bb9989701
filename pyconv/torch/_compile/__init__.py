"""The back end of `torch.compile(model, backend="pyconv")`.

Dynamo's graph holds calls at the level of torch.nn.functional. Chains of them become blocks, and
the rest runs as it is, under PyTorch's own autograd. Nothing is generated but Python.

    compiling   steps: what a node is -> chains: which steps join -> layout: where results lie
                values: what Dynamo knows of tensors; effects: what other nodes read and write
    running     block -> functions: derivatives -> launches -> arena
                  +-> frozen: folded and packed weights
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ..._core.arguments import ALGORITHMS, as_choice
from .. import _private
from .._eager import is_direct
from .chains import fuse
from .checkpoints import use_eager_checkpoints
from .effects import is_analysable
from .layout import place_results
from .means import use_sums
from .steps import use_pyconv_functions

_DEFAULTS = {"freeze": False, "algorithm": "auto"}


def _rewritten(module: fx.GraphModule, options: Mapping[str, Any] | None) -> fx.GraphModule:
    """A copy of the module. Without options it has no blocks."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    copy = fx.GraphModule(module, graph)
    use_eager_checkpoints(copy, lambda body, fused: _rewritten(body, options if fused else None))
    if options and is_analysable(graph):
        fuse(graph, **options)
        place_results(graph)
        use_sums(graph)
    if options:
        use_pyconv_functions(graph)
    copy.recompile()
    return copy


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` names sets of Inductor's options, and means nothing here."""
    options = {**_DEFAULTS, **(options or {})}
    if unknown := options.keys() - _DEFAULTS.keys():
        raise ValueError(f"options has {sorted(unknown)}, but pyconv knows only {list(_DEFAULTS)}")
    if not isinstance(options["freeze"], bool):
        raise TypeError(f"freeze must be True or False, got {options['freeze']!r}")
    as_choice("algorithm", options["algorithm"], ALGORITHMS)
    plain = functools.cache(lambda: _rewritten(module, None).forward)
    # Dynamo guards the inputs' types and keys, so only the thread's state is left to check later.
    on_cpu = [each for each in inputs if torch.is_tensor(each) and each.is_cpu]
    if not (is_direct(*on_cpu) and _private.CAN_DIFFERENTIATE):
        return plain()
    fused = _rewritten(module, options).forward

    def run(*arguments: Any) -> Any:
        return (fused if is_direct() and _private.dual_level() < 0 else plain())(*arguments)

    return run
