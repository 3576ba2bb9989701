"""The back end of `torch.compile(model, backend="pyconv")`.

Dynamo's graph holds calls at the level of torch.nn.functional. Chains of them become blocks, and
the rest runs as it is, under PyTorch's own autograd. Nothing is generated but Python.

    compiling   steps: what a node is -> chains: which steps join -> layout: where results lie
                -> segments: which blocks run together
                values: what Dynamo knows of tensors; effects: what other nodes read and write
    running     block -> tape: one node of autograd -> program -> arena
                  +-> gates, and frozen: folded and packed weights
    planning    tape -> kernels: derivatives -> launches -> program
"""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ..._core.arguments import ALGORITHMS, as_choice
from .. import _private
from .._eager import is_direct
from .arena import release_arena
from .chains import fuse
from .checkpoints import use_eager_checkpoints
from .effects import is_analysable, mend_dropouts
from .layout import place_results
from .means import use_sums
from .segments import join_blocks
from .steps import use_pyconv_functions

_DEFAULTS = {"freeze": False, "algorithm": "auto"}


def _rewritten(module: fx.GraphModule, options: Mapping[str, Any] | None) -> fx.GraphModule:
    """A copy of the module. Without options it has no blocks."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    copy = fx.GraphModule(module, graph)
    use_eager_checkpoints(copy, lambda body, fused: _rewritten(body, options if fused else None))
    if options and is_analysable(graph):
        mend_dropouts(graph)
        fuse(graph, **options)
        place_results(graph)
        join_blocks(graph)
        use_sums(graph)
    if options:
        use_pyconv_functions(graph, options["algorithm"])
    copy.recompile()
    return copy


class _Compiled:
    def __init__(self, module: fx.GraphModule, options: Mapping[str, Any]) -> None:
        self._module, self._fused = module, _rewritten(module, options).forward
        self._serves: bool | None = None
        weakref.finalize(self, release_arena)

    @functools.cached_property
    def _plain(self) -> Callable[..., Any]:
        return _rewritten(self._module, None).forward

    def run(self, *arguments: Any) -> Any:
        if not is_direct() or _private.dual_level() >= 0:
            return self._plain(*arguments)
        # Dynamo guards their types and keys. Its examples will not do: under DDP they are fake.
        if self._serves is None:
            on_cpu = [each for each in arguments if torch.is_tensor(each) and each.is_cpu]
            self._serves = is_direct(*on_cpu) and _private.CAN_DIFFERENTIATE
        return (self._fused if self._serves else self._plain)(*arguments)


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
    return _Compiled(module, options).run
