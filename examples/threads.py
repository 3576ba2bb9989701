"""A team of Python threads runs two layers on `execute_thread`, with no barrier between them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pyconv

THREADS = 4


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, 32, 56, 56), np.float32)
    weights = [pyconv.freeze(rng.standard_normal((32, 32, 3, 3), np.float32)) for _ in range(2)]
    tensors = [x, np.empty_like(x), np.empty_like(x)]

    problem = pyconv.Problem(x.shape, weights[0].shape, padding=1, activation="relu")
    handles = [pyconv.Handle(problem, threads=THREADS) for _ in weights]
    # The layers never run at once, so they can share their scratch.
    scratch = np.empty(max(handle.scratch_size("forward") for handle in handles), np.uint8)
    for i, handle in enumerate(handles):
        handle.bind(input=tensors[i], weight=weights[i], output=tensors[i + 1])
        handle.bind_scratch(scratch)

    def work(tid: int) -> None:
        # When a call returns, its layer's whole output is there for the next one to read.
        for handle in handles:
            handle.execute_thread("forward", tid)

    with ThreadPoolExecutor(THREADS) as team:
        list(team.map(work, range(THREADS)))

    for w in weights:
        x = pyconv.conv(x, w, padding=1, activation="relu", threads=1)
    print(f"{THREADS} threads give the same bits as one: {np.array_equal(tensors[-1], x)}")


if __name__ == "__main__":
    main()
