"""Check the disassembly of the register tiles for accumulator spills.

usage: python spills.py OBJECT...

The inner loop of a product only reads memory. An accumulator that does not stay in its
register has to be written in every turn, so any vector store in such a loop is a spill.
"""

import re
import subprocess
import sys
from collections import defaultdict

FUNCTION = re.compile(
    r"^\w+ <((?:brgemm|depthwise|correlate)_tile_.*)>:\n((?:.+\n)+)", re.MULTILINE
)
INSTRUCTION = re.compile(r"^ *(\w+):\t(.*)$", re.MULTILINE)
JUMP = re.compile(r"j\w+ +([0-9a-f]+) ")
MULTIPLY = re.compile(r"vfmadd|vdpbf16ps")
VECTOR_STORE = re.compile(r"v\w+ +(\$\w+,)?%[xyz]mm\d+,[-\w]*\(")


def edges_of(code):
    """Each (address, address) that control can pass along."""
    addresses = list(code)
    for here, following in zip(addresses, [*addresses[1:], None], strict=True):
        if jump := JUMP.match(code[here]):
            yield here, int(jump[1], 16)
        if not code[here].startswith(("jmp", "ret")):
            yield here, following


def reachable(start, neighbours):
    """The addresses that lead on from `start`, itself only if it is on a cycle."""
    seen, pending = set(), [start]
    while pending:
        fresh = neighbours[pending.pop()] - seen
        seen |= fresh
        pending += fresh
    return seen


def inner_loops(code, edges):
    """The addresses of each loop that multiplies, and that holds no other such loop."""
    after, before = defaultdict(set), defaultdict(set)
    for source, target in edges:
        after[source].add(target)
        before[target].add(source)
    loops, pending = [], {source for source, _ in edges if MULTIPLY.match(code[source])}
    while pending:
        start = min(pending)
        loop = reachable(start, after) & reachable(start, before)
        pending -= loop | {start}
        if loop:
            # Without the jumps back to where it is entered, only the loops within it remain.
            body = {a for a in loop if before[a] <= loop}
            within = [
                (source, target) for source, target in edges if source in loop and target in body
            ]
            loops += inner_loops(code, within) or [loop]
    return loops


def check(path):
    """Print the spills of one object, and return whether it has tiles and no spills."""
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", path], text=True)
    functions = loops = spills = 0
    for name, text in FUNCTION.findall(listing):
        code = {int(address, 16): what for address, what in INSTRUCTION.findall(text)}
        found = inner_loops(code, [edge for edge in edges_of(code) if edge[1] in code])
        stores = {a for loop in found for a in loop if VECTOR_STORE.match(code[a])}
        if stores or not found:
            print(f"  {name}: {len(stores)} vector stores in {len(found)} inner loops")
        functions, loops = functions + 1, loops + len(found)
        spills += bool(stores or not found)
    print(f"{path}: {functions} tiles, {loops} inner loops, {spills} tiles with spills")
    return functions and not spills


if __name__ == "__main__":
    results = [check(path) for path in sys.argv[1:]]
    sys.exit(not (results and all(results)))
