"""Stands in for pyconv.gpu._hopper.gluon under Triton's interpreter, with a thread for each job.

Whatever is asynchronous on the chip happens here as late as it may: a box is NaN until its barrier
is waited for, and products and stores read theirs only when they are waited for. So a missing wait
gives a wrong result, and a missing signal a timeout.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

kernel = triton.jit
_changed = threading.Condition()
_job = threading.local()


def inline(function):
    return function


def _number(value):
    return int(value.handle.data.item() if isinstance(value, tl.tensor) else value)


def _tile(values):
    return tl.tensor(TensorHandle(values, tl.float32), tl.block_type(tl.float32, [*values.shape]))


class _Array(list):
    def index(self, i):
        assert _number(i) >= 0
        return self[_number(i)]


class _Descriptor:
    dtype = tl.float32  # tiles stay so, and are rounded when they are stored

    def __init__(self, tensor, shape, strides, box):
        assert len(shape) <= 5
        assert max(box) <= 256
        assert not any(step * tensor.itemsize % 16 for step in strides[:-1])
        assert tensor.data_ptr() % 16 == 0
        self.tensor, self.box = tensor.detach().as_strided(shape, strides), box

    def overlap(self, corner):
        """As indices into the tensor, and into the box."""
        parts = []
        for at, side, size in zip(map(_number, corner), self.box, self.tensor.shape, strict=True):
            start, stop = max(at, 0), max(min(at + side, size), at, 0)
            parts.append((slice(start, stop), slice(start - at, stop - at)))
        return zip(*parts, strict=True)


class _Barrier:
    def __init__(self, arrivals):
        self.arrivals, self.arrived, self.bytes, self.copies, self.phase = arrivals, 0, 0, [], 0

    def advance(self):
        if self.arrived >= self.arrivals and self.bytes == 0:
            self.arrived, self.phase = self.arrived - self.arrivals, self.phase + 1
            _changed.notify_all()


def argument_of(descriptor):
    name, dtype, *sizes = descriptor

    def describe(tensors):
        assert tensors[name].dtype == dtype
        return _Descriptor(tensors[name], *sizes)

    return describe


def new_boxes(tensor, count):
    return _Array(torch.full(tensor.box, torch.nan) for _ in range(count))


def new_barriers(count, arrivals):
    return _Array(_Barrier(arrivals) for _ in range(count))


def specialize(jobs, warps, registers):
    def run(job):
        _job.products, _job.stores = [], []
        job[0](*job[1])

    assert len(jobs) == len(warps) + 1 == len(registers) + 1
    with ThreadPoolExecutor(len(jobs)) as pool:
        errors = [job.exception() for job in [pool.submit(run, job) for job in jobs]]
    for error in sorted(filter(None, errors), key=lambda error: isinstance(error, TimeoutError)):
        raise error


def arrive(barrier, pred=True):
    with _changed:
        barrier.arrived += _number(pred)
        barrier.advance()


def expect_bytes(barrier, count):
    with _changed:
        barrier.bytes += count
        arrive(barrier)


def wait(barrier, parity):
    with _changed:
        if not _changed.wait_for(lambda: barrier.phase % 2 != _number(parity), 30):
            raise TimeoutError("a barrier was never signalled")
        while barrier.copies:
            box, values = barrier.copies.pop()
            box.copy_(values)


def load_box(tensor, corner, barrier, box):
    inside, part = tensor.overlap(corner)
    values = torch.zeros_like(box.fill_(torch.nan))
    values[part] = tensor.tensor[inside]
    with _changed:
        barrier.copies.append((box, values))
        barrier.bytes -= box.numel() * tensor.tensor.itemsize
        barrier.advance()


def zero_sums(columns):
    return _tile(np.zeros((64, columns), np.float32))


def rows_and_columns(columns):
    return tl.arange(0, 64)[:, None], tl.arange(0, columns)[None, :]


def as_pending(sums):
    return sums


def start_product(a, b, sums, is_async):
    _job.products.append((a, b, sums))
    return sums


def wait_for_products(pending, deps):
    while len(_job.products) > pending:
        a, b, sums = _job.products.pop(0)
        sums.handle.data += (a @ b).numpy()
    return deps[0] if len(deps) == 1 else deps


def wait_for_stores():
    while _job.stores:
        tensor, corner, box = _job.stores.pop()
        inside, part = tensor.overlap(corner)
        tensor.tensor[inside] = box[part]


def store_box(tensor, corner, box, tile):
    wait_for_stores()
    box.copy_(torch.tensor(tile.handle.data).reshape(box.shape))
    _job.stores.append((tensor, corner, box))
