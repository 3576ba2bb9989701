"""Where results lie: channels last and in the arena, wherever nothing could tell.

A tensor goes with its views and with what changes it in place, since they share its storage. If
the graph returns one of them, or gives one to a node that might look at strides, the tensor is
*exposed*: it gets eager PyTorch's strides as it is made, before any view of it exists. The other
results of blocks, and what PyTorch computes from those, are *hidden*.
"""

from torch import Tensor, fx

from ..._core.layout import dense_strides
from .block import Block, Conv, Linear
from .effects import hands_gradient_on, ignores_strides
from .launches import Layout
from .tape import Placement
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
    return (0, *range(2, y.dim()), 1) if isinstance(layer, Conv) else None


def place_results(graph: fx.Graph) -> None:
    strict = [n for n in graph.nodes if not (isinstance(n.target, Block) or ignores_strides(n))]
    exposed = storages_of(*(each for node in strict for each in node.all_input_nodes))
    hidden: set[object] = set()
    private: set[object] = set()  # hidden, and so is all that its gradient may be handed on to

    def is_private(node: fx.Node | None) -> bool:
        return node is not None and bool(storages_of(node) & private)

    for node in list(graph.nodes):
        own, inputs = storages_of(node), node.all_input_nodes
        is_new, is_exposed = not own <= storages_of(*inputs), bool(own & exposed)
        if isinstance(node.target, Block):
            x, layer, _, residual, activation = node.args
            layout = Layout(_order(node, is_exposed))
            node.target.place = Placement(layout, not is_exposed, *map(is_private, (x, residual)))
            handed_to = [residual] if residual and not activation else []
            may_differ = not is_exposed or isinstance(layer, Linear)
        else:
            handed_to = [each for each in inputs if tensors_of(each) and hands_gradient_on(node)]
            may_differ = is_new and bool(hidden & storages_of(*inputs))
        if may_differ and is_exposed:
            _restore_order(graph, node)
        elif may_differ:
            hidden |= own
            private |= own
        if not all(map(is_private, handed_to)):
            private -= own
