"""What is known of the nodes that stay PyTorch's. Of a node not listed here, nothing is assumed."""

import operator

import torch
from torch import fx
from torch.nn import functional as F

from .. import _private
from .values import has_known_sizes, share_storage, storages_of, tensors_of, value_of


def _targets(names: str) -> set[object]:
    """Each name as a method and as a function, in place too."""
    spellings = [each for name in names.split() for each in (name, f"{name}_", f"i{name}")]
    spaces = (torch, F, operator)
    return {*spellings, *(getattr(space, each, each) for space in spaces for each in spellings)}


# The values that these give, and whether those share memory with an operand, do not depend on
# strides. `view` and `reshape` are missing for that reason, as is whatever draws random numbers.
_VIEWS = _targets(
    "getitem chunk split unbind narrow select permute transpose movedim squeeze unsqueeze "
    "expand expand_as detach size dim numel item"
)
# These may hand on the gradient that they get, or a view of it.
_PASSING = _targets("add sub sum cat concat pad to type_as float bfloat16 half double")
_COMPUTING = _targets(
    "mul div truediv neg pow square sqrt rsqrt exp abs clamp clamp_min maximum minimum mean "
    "relu relu6 leaky_relu prelu elu selu gelu silu mish tanh sigmoid softplus hardtanh hardswish "
    "hardsigmoid softmax layer_norm interpolate new_empty new_zeros new_ones "
    + " ".join(
        f"{kind}_pool{rank}d"
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
        for rank in (1, 2, 3)
    )
)
_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)


def _is_idle_dropout(node: fx.Node) -> bool:
    given: dict[str, object] = dict(zip(("input", "p", "training"), node.args, strict=False))
    given |= node.kwargs
    return node.target in _DROPOUTS and (given.get("training") is False or given.get("p") == 0)


def mend_dropouts(graph: fx.Graph) -> None:
    """A dropout that drops nothing returns its input, but on fake tensors a copy."""
    for node in graph.nodes:
        if _is_idle_dropout(node):
            share_storage(node, node.all_input_nodes[0])


def ignores_strides(node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method") or {"out", "memory_format"} & {*node.kwargs}:
        return False
    tensors = tensors_of(node)
    if node.target in _VIEWS or _is_idle_dropout(node):
        return all(map(has_known_sizes, tensors))
    known = node.target in _PASSING or node.target in _COMPUTING or node.target in _DROPOUTS[1:]
    return known and len(tensors) == 1 and has_known_sizes(tensors[0])


def hands_gradient_on(node: fx.Node) -> bool:
    return node.target not in _COMPUTING


def written_by(node: fx.Node) -> set[object] | None:
    """The storages that a node changes; None if it might do anything, such as leave autocast."""
    if node.op in ("placeholder", "get_attr") or node.target in _VIEWS:
        return set()
    if isinstance(value_of(node), torch.types.py_sym_types):  # arithmetic on sizes
        return set()
    return storages_of(node) & storages_of(*node.all_input_nodes) if ignores_strides(node) else None


def _changes_shape_in_place(node: fx.Node) -> bool:
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    if packet is None or not hasattr(packet, "overloads"):
        return False
    return any(torch.Tag.inplace_view in getattr(packet, each).tags for each in packet.overloads())


def is_analysable(graph: fx.Graph) -> bool:
    """Whether the fake tensors tell the truth about strides and about shared memory."""
    for node in graph.nodes:
        if node.op.startswith("call") and _changes_shape_in_place(node):
            return False
        if node.target is _private.enter_dual_level:
            return False
        if not all(map(_private.is_plain_fake, tensors_of(node))):
            return False
    return True


def changed_inputs(graph: fx.Graph) -> list[int]:
    """The places of those that need no gradient, and that the graph may change in place."""
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    results = storages_of(*(node for node in calls if node.target not in _VIEWS))
    inputs = enumerate(graph.find_nodes(op="placeholder"))
    return [i for i, x in inputs if storages_of(x) & results and not value_of(x).requires_grad]
