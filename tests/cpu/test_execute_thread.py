"""Handles on the caller's threads: no schedule hangs, and misuse is an error."""

import itertools
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from support import PASSES, PATIENCE, Layer, assert_same_bits, every_pass

THREADS = 4


@pytest.fixture(scope="module")
def layer():
    return Layer((4, 32, 28, 28), (32, 32, 3, 3), padding=1)


def together(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [each.result(PATIENCE) for each in [pool.submit(each) for each in functions]]


def on_each_tid(function):
    return together(*(lambda tid=tid: function(tid) for tid in range(THREADS)))


def collide(first, second):
    """Repeats two calls on two threads until one is refused, and returns the message."""
    refusals, deadline = [], time.monotonic() + PATIENCE / 2

    def repeat(call):
        while not refusals and time.monotonic() < deadline:
            try:
                call()
            except RuntimeError as error:
                refusals.append(str(error))

    together(lambda: repeat(first), lambda: repeat(second))
    assert refusals, "no call was refused"
    return refusals[0]


@every_pass
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_when_any_call_returns_the_whole_result_is_there(layer, pass_, algorithm):
    handle, results = layer.bound(threads=THREADS, algorithm=algorithm)
    want, start = layer.check(pass_, algorithm=algorithm), threading.Barrier(THREADS)

    def work(tid):
        start.wait()
        handle.execute_thread(pass_, 10 + tid, start_thread=10)
        return results[pass_].copy()

    for _ in range(5):
        results[pass_].fill(np.nan)
        for seen in on_each_tid(work):
            assert_same_bits(seen, want)


@every_pass
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_first_of_serial_calls_does_it_all_and_late_ones_touch_nothing(layer, pass_, order):
    handle, results = layer.bound(threads=3)
    for _ in range(2):
        handle.execute_thread(pass_, order[0])
        layer.assert_right(pass_, results[pass_])
        results[pass_].fill(np.nan)
        for tid in order[1:]:
            handle.execute_thread(pass_, tid)
        assert np.isnan(results[pass_]).all()


def test_threads_run_ahead_with_no_barrier(layer):
    handle, results = layer.bound(threads=THREADS)
    for result in results.values():
        result.fill(0)

    def work(tid):
        for step in range(30):
            time.sleep(0.002 * (step % THREADS == tid))
            handle.execute_thread(PASSES[step % 3], tid, accumulate=True)

    on_each_tid(work)
    for pass_, result in results.items():
        reference.assert_close(result, 10 * layer.exact(pass_))


def test_a_tid_may_be_thousands_of_executions_late():
    handle, results = Layer((1, 1, 4), (1, 1, 2)).bound(threads=2)
    for step in range(3000):
        handle.execute_thread(PASSES[step % 3], 0)
    results["forward"].fill(np.nan)
    for step in range(3000):
        handle.execute_thread(PASSES[step % 3], 1)
    assert np.isnan(results["forward"]).all()
    handle.execute_thread("forward", 1)
    assert np.isfinite(results["forward"]).all()


def test_a_thread_rebinds_while_the_others_lag(layer):
    handle, _ = layer.bound(threads=THREADS)
    outputs = [layer.blank("forward") for _ in range(12)]
    opened = [threading.Event() for _ in outputs]

    def work(tid):
        for step, y in enumerate(outputs):
            if tid == 0:
                handle.bind(input=layer.x * (step + 1), output=y)
                opened[step].set()
            opened[step].wait(PATIENCE)
            handle.execute_thread("forward", tid)

    on_each_tid(work)
    for step, y in enumerate(outputs):
        reference.assert_close(y, layer.exact("forward") * (step + 1))


@pytest.mark.parametrize(("tid", "start_thread"), [(-1, 0), (2, 0), (4, 5), (7, 5), (2**40, 0)])
def test_a_tid_out_of_range(layer, tid, start_thread):
    handle, results = layer.bound(threads=2)
    with pytest.raises(ValueError, match="tid"):
        handle.execute_thread("forward", tid, start_thread)
    assert np.isnan(results["forward"]).all()


def test_two_passes_named_for_one_execution(layer):
    handle, results = layer.bound(threads=2)
    handle.execute_thread("forward", 0)
    with pytest.raises(RuntimeError, match="forward and not backward_data"):
        handle.execute_thread("backward_data", 1)
    assert np.isnan(results["backward_data"]).all()
    handle.execute_thread("forward", 1)  # the refused call did not count
    handle.execute_thread("backward_data", 1)
    layer.assert_right("backward_data", results["backward_data"])


@pytest.mark.parametrize(
    "intrusion",
    [
        lambda handle: handle.execute_thread("forward", 0),
        lambda handle: handle.execute("forward"),
        lambda handle: handle.bind(bias=None),
        lambda handle: handle.bind_scratch(None),
    ],
    ids=["same tid", "execute", "bind", "bind_scratch"],
)
def test_a_running_handle_refuses_intrusion(layer, intrusion):
    """It also shows that an execution lets go of the GIL."""
    handle, results = layer.bound(threads=2)
    message = collide(lambda: handle.execute_thread("forward", 0), lambda: intrusion(handle))
    assert "in use" in message
    results["forward"].fill(np.nan)
    handle.execute("forward")
    layer.assert_right("forward", results["forward"])


def test_execute_cannot_be_reentered(layer):
    handle, _ = layer.bound(threads=1)
    assert "in use" in collide(*[lambda: handle.execute("forward")] * 2)


def test_a_handle_outlives_its_last_name_while_it_runs(layer):
    for _ in range(10):
        handle, results = layer.bound(threads=2)
        alive, thread = (
            weakref.ref(handle),
            threading.Thread(target=handle.execute, args=PASSES[:1]),
        )
        thread.start()
        del handle
        thread.join(PATIENCE)
        assert alive() is None
        layer.assert_right("forward", results["forward"])
