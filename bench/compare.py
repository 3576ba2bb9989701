"""pyconv beside PyTorch, oneDNN and the machine's limits, for each row and pass.

A ratio is the peer's time over ours: same process, threads and inputs, alternating calls, medians.
The "ms" and "GFLOP/s" are ours beside the first peer. Exit status 1 if a peer's result differs.
"""

from argparse import Namespace

import harness
from peers import Peers, add_peers


def main(args: Namespace) -> int:
    peers = Peers(args)
    harness.compare_suites(args, peers.measure)
    return 1 if peers.disagreements else 0


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, "resnet50")
    add_peers(parser)
    harness.run(parser, main)
