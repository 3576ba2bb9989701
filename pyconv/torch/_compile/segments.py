"""Joining blocks into segments, each of which has one tape.

Only a segment's last result is used outside it. All its kernels run where the last block stands,
so no node on the way may mind or change what an earlier one reads.
"""

from typing import Any

from torch import fx

from .block import Block, Linear
from .effects import written_by
from .gates import Gate
from .tape import Tape
from .values import storages_of, value_of


def _is_block(node: fx.Node) -> bool:
    return isinstance(node.target, Block) and not isinstance(node.args[1], Gate)


def _written_by(node: fx.Node) -> set[object] | None:
    if not isinstance(node.target, Block):
        return written_by(node)
    norm: Any = node.args[2]
    return storages_of(*filter(None, norm[2:4])) if norm and norm.measures else set()


def _feeds(block: fx.Node, segment: list[fx.Node]) -> bool:
    """Whether the segment alone takes the block's result, and takes it as it is."""

    def kind(node: fx.Node) -> object:
        return value_of(node).dtype, isinstance(node.args[1], Linear)

    def is_weight(user: Any) -> bool:
        return any(block is each for step in user.args[1:3] for each in step or ())

    users = block.users
    inside = bool(users) and all(user in segment and not is_weight(user) for user in users)
    return inside and kind(block) == kind(segment[0])


def _segments(graph: fx.Graph) -> list[list[fx.Node]]:
    """Each from its last block back."""
    segments: list[list[fx.Node]] = []
    read, written, is_open = set[object](), set[object](), False  # from here to the last block
    for node in reversed(graph.nodes):
        reads, writes = storages_of(*node.all_input_nodes), _written_by(node)
        if _is_block(node):
            may_wait = is_open and not (reads & written or read & (writes or set()))
            if not (may_wait and _feeds(node, segments[-1])):
                segments.append([])
                read, written, is_open = set(), set(), True
            segments[-1].append(node)
        read |= reads
        written |= writes or set()
        is_open &= writes is not None
    return segments


def join_blocks(graph: fx.Graph) -> None:
    for segment in _segments(graph):
        with graph.inserting_before(segment[-1]):
            tape = graph.call_function(Tape)
        for node in segment:
            block: Any = node.target
            block.ends_segment, node.args = node is segment[0], (*node.args, tape)
