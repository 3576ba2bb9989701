"""pyconv beside PyTorch, oneDNN, JAX and the machine's limits, for each row and pass.

A ratio is the peer's time over ours: same process, threads and inputs, alternating calls, medians.
The "ms" and "GFLOP/s" are ours beside the first peer. Exit status 1 if a peer's result differs.
"""

import os
from argparse import Namespace
from pathlib import Path

import harness
from peers import PEERS, Peers


def main(args: Namespace) -> int:
    usual = [name for name in PEERS if name != "jax" and (name != "onednn" or args.onednn)]
    peers = Peers(args, args.peers.split(",") if args.peers else usual)
    harness.compare_suites(args, peers.measure)
    return 1 if peers.disagreements else 0


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, "resnet50")
    parser.add_argument(
        "--peers",
        metavar="NAME,...",
        help=f"out of {', '.join(PEERS)}; by default all but jax, and oneDNN if it has a folder",
    )
    parser.add_argument(
        "--onednn",
        type=Path,
        default=os.environ.get("ONEDNN_PREFIX"),
        metavar="PREFIX",
        help="the folder with oneDNN's include/ and lib/; by default $ONEDNN_PREFIX",
    )
    parser.add_argument(
        "--best-call",
        action="store_true",
        help="also compare with oneDNN by the fastest of 40 calls",
    )
    harness.run(parser, main)
