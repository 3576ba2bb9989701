"""Where results lie: channels last and in the arena, wherever nothing could tell.

A tensor goes with its views and with what changes it in place, since they share its storage. If
the graph returns one of them, or gives one to a node that might look at strides, the tensor is
*exposed*: it gets eager PyTorch's strides as it is made, before any view of it exists. The other
results of blocks, and what PyTorch computes from those, are *hidden*.
"""

from torch import Tensor, fx

from ..._core.layout import dense_strides
from .block import Block, Linear
from .effects import hands_gradient_on, ignores_strides
from .values import axis_order, storages_of, tensors_of, value_of


def in_order(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    strides = dense_strides(tensor.shape, 1, order)
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _restore_order(graph: fx.Graph, node: fx.Node) -> None:
    with graph.inserting_after(node):
        restored = graph.call_function(in_order, (node, axis_order(value_of(node))))
    restored.meta = node.meta
    node.replace_all_uses_with(restored, lambda user: user is not restored)


def _order(block: fx.Node, is_exposed: bool) -> tuple[int, ...] | None:
    layer, y = block.args[1], value_of(block)
    if isinstance(layer, Linear):
        return 0, 2, 1
    if is_exposed:
        return axis_order(y)
    return (0, *range(2, y.dim()), 1) if layer else None


def place_results(graph: fx.Graph) -> None:
    strict = [n for n in graph.nodes if not (isinstance(n.target, Block) or ignores_strides(n))]
    exposed = storages_of(*(each for node in strict for each in node.all_input_nodes))
    hidden: set[object] = set()
    # Hidden nodes whose gradient, too, cannot be handed on to a leaf or to a user's hook.
    private: set[fx.Node] = set()
    for node in list(graph.nodes):
        block, own, inputs = node.target, storages_of(node), node.all_input_nodes
        is_new, is_exposed = not own <= storages_of(*inputs), bool(own & exposed)
        if isinstance(block, Block):
            x, layer, _, residual, activation = node.args
            is_linear = isinstance(layer, Linear)
            block.place(_order(node, is_exposed), not is_exposed, x in private, residual in private)
            passed_to = [residual] if residual is not None and activation is None else []
            hidden |= set() if is_exposed else own
            if is_exposed and is_linear:
                _restore_order(graph, node)
        else:
            passed_to = [each for each in inputs if tensors_of(each) and hands_gradient_on(node)]
            if is_new and hidden & storages_of(*inputs):
                if is_exposed:
                    _restore_order(graph, node)
                else:
                    hidden |= own
        if own & hidden and all(each in private for each in passed_to):
            private.add(node)
