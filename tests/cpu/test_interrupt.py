"""A signal handler's exception, such as Ctrl-C's, ends a long call and spoils nothing."""

import signal
import threading

import numpy as np
import pytest
from support import assert_same_bits

import pyconv

# Half an hour of a core for each pass, from a few megabytes: only a stop ends these in time.
X = np.broadcast_to(np.float32(1), (1, 32, 2000, 2000))
W = np.broadcast_to(np.float32(1), (4, 32, 400, 400))
DY = np.broadcast_to(np.float32(1), (1, 4, 1601, 1601))


@pytest.fixture
def ctrl_c():
    def soon(seconds=0.1):
        timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
        timers.append(timer)
        timer.start()
        return pytest.raises(KeyboardInterrupt)

    timers = []
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield soon
    for timer in timers:
        timer.cancel()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("threads", [1, 3])
def test_ends_each_pass(ctrl_c, threads):
    with ctrl_c():
        pyconv.conv(X, W, threads=threads)
    with ctrl_c():
        pyconv.conv_backward_weight(X, DY, W.shape, threads=threads)


@pytest.mark.parametrize("call", ["execute", "execute_thread"])
def test_handle_and_frozen_weights_stay_usable(ctrl_c, call):
    w = np.random.default_rng(0).standard_normal((2, 4, 300, 300), np.float32)
    x, frozen = X[:, :4], pyconv.freeze(w)
    problem = pyconv.Problem(x.shape, w.shape)
    handle = pyconv.Handle(problem, threads=1)
    handle.bind(input=x, weight=frozen, output=np.empty(problem.output_shape, np.float32))
    for _ in range(2):
        with ctrl_c():
            handle.execute("forward") if call == "execute" else handle.execute_thread("forward", 0)
    small = x[..., :301, :340]
    assert_same_bits(pyconv.conv(small, frozen), pyconv.conv(small, pyconv.freeze(w)))


def test_a_handler_that_returns_lets_the_pass_finish():
    seen = []
    x, w = X[:, :1, :700, :700], W[:1, :1, :200, :200]
    previous = signal.signal(signal.SIGINT, lambda *_: seen.append(pyconv.conv([1.0, 2], [3.0])))
    timer = threading.Timer(0.01, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        y = pyconv.conv(x, w, threads=2)
        timer.join()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (y == 200 * 200).all()
    assert seen[0].tolist() == [3, 6]
