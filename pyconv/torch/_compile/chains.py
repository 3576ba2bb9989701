"""Joining steps into chains, and putting a block in each chain's place.

    [convolution or linear] -> [norm] -> [+ residual] -> [activation]

A chain starts with one of the first two, or is a gate alone. Nothing else uses the results within
it, so it can run where its last step stood, if no node on the way minds or changes what it reads.
"""

from collections.abc import Iterator

from torch import fx, nn

from .block import Activation, Block, Conv, Linear, Norm
from .effects import written_by
from .frozen import FrozenLayers
from .gates import Gate
from .steps import Add, Step, read_step
from .values import storages_of, value_of

_POSITIONS = {Conv: 0, Linear: 0, Gate: 0, Norm: 1, Add: 2, Activation: 3}

_Chain = dict[fx.Node, Step]


def _written_by(node: fx.Node) -> set[object] | None:
    read = read_step(node)
    if read is None:
        return written_by(node)
    step = read[1]
    if isinstance(step, Norm) and step.measures and step.running_mean is not None:
        return storages_of(step.running_mean, step.running_var)
    return storages_of(node) & storages_of(*node.all_input_nodes)


def _between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while (first := first.next) is not last:
        yield first


def _may_wait_for(chain: _Chain, user: fx.Node) -> bool:
    reads = storages_of(*(each for node in chain for each in node.all_input_nodes))
    writes = set().union(*(_written_by(node) or () for node in chain))
    for node in _between([*chain][-1], user):
        written = _written_by(node)
        if written is None or written & reads or writes & storages_of(*node.all_input_nodes):
            return False
    return True


def _next_step(chain: _Chain, user: fx.Node) -> Step | None:
    last, read = [*chain][-1], read_step(user)
    if read is None or isinstance(chain[last], Gate):
        return None
    source, step = read
    if isinstance(step, Add) and step.other is last and not step.in_place:
        source, step = last, Add(source, False)
    if source is not last or _POSITIONS[type(step)] <= _POSITIONS[type(chain[last])]:
        return None
    if isinstance(step, Norm) and isinstance(chain[last], Linear):
        return None
    return step if _may_wait_for(chain, user) else None


def _chains(graph: fx.Graph) -> list[tuple[fx.Node, _Chain]]:
    """Each with its input."""
    chains, taken = [], set[fx.Node]()
    for node in graph.nodes:
        read = None if node in taken else read_step(node)
        if read and isinstance(read[1], (Conv, Linear, Gate, Norm)):
            chain: _Chain = {node: read[1]}
            while len(node.users) == 1 and (user := next(iter(node.users))) not in taken:
                if (step := _next_step(chain, user)) is None:
                    break
                chain[node := user] = step
            taken.update(chain)
            chains.append((read[0], chain))
    return chains


def _can_freeze(layer: Step | None, norm: Step | None) -> bool:
    """Whether the weights are the model's own, and not computed or passed to it."""
    if not isinstance(layer, (Conv, Linear)) or not isinstance(
        value_of(layer.weight), nn.Parameter
    ):
        return False
    tensors = [*layer[:2], *(norm[:4] if isinstance(norm, Norm) and norm.is_fixed else ())]
    return all(each is None or each.op == "placeholder" for each in tensors)


def fuse(graph: fx.Graph, freeze: bool, algorithm: str) -> None:
    blocks: dict[fx.Node, fx.Node] = {}  # by the last node of each chain
    chains = _chains(graph)
    for source, chain in chains:
        steps = {_POSITIONS[type(step)]: step for step in chain.values()}
        layer, norm, add, activation = map(steps.get, range(4))
        if isinstance(layer, Conv) and layer.settings[-1] == "auto":
            layer = layer._replace(settings=(*layer.settings[:-1], algorithm))
        last, residual = [*chain][-1], add.other if isinstance(add, Add) else None
        frozen = FrozenLayers() if freeze and _can_freeze(layer, norm) else None
        block = Block(value_of(last).dtype, frozen)
        with graph.inserting_after(last):
            blocks[last] = graph.call_function(block, (source, layer, norm, residual, activation))
        blocks[last].meta = last.meta
    for last, node in blocks.items():
        last.replace_all_uses_with(node)
    for _, chain in chains:
        for node in reversed(chain):
            graph.erase_node(node)
