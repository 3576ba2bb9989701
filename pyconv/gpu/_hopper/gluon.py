"""All that the kernels use of Gluon. It has no interpreter, so the tests emulate this module."""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from collections.abc import Callable

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from .._launch import Tensors
from .boxes import Descriptor

kernel = inline = gluon.jit
specialize = gl.warp_specialize
expect_bytes, arrive, wait = hopper.mbarrier.expect, hopper.mbarrier.arrive, hopper.mbarrier.wait
start_product, wait_for_products = hopper.warpgroup_mma, hopper.warpgroup_mma_wait
as_pending = hopper.warpgroup_mma_init
# Each has been renamed since Triton 3.6.
load_box = getattr(hopper.tma, "async_load", hopper.tma.async_copy_global_to_shared)
_start_store = getattr(hopper.tma, "async_store", hopper.tma.async_copy_shared_to_global)
_meet = getattr(gl, "barrier", None) or gl.thread_barrier


class _Unchecked(TensorDescriptor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        """`has_boxes` has checked once what this would at every launch."""


def argument_of(descriptor: Descriptor) -> Callable[[Tensors], object]:
    name, dtype, *sizes = descriptor
    bits = gl.float32 if dtype == torch.float32 else gl.float16
    layout = gl.NVMMASharedLayout.get_default_for(descriptor.box, bits)
    return lambda tensors: _Unchecked(tensors[name], *sizes, layout)


@gluon.constexpr_function
def _sums_layout(columns):
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 16])


@gluon.constexpr_function
def _stacked(count, shape):
    return [count, *shape]


@inline
def zero_sums(columns: gl.constexpr):
    return gl.zeros((64, columns), gl.float32, _sums_layout(columns))


@inline
def rows_and_columns(columns: gl.constexpr):
    """The indices of a team's sums."""
    row = gl.arange(0, 64, gl.SliceLayout(1, _sums_layout(columns)))
    column = gl.arange(0, columns, gl.SliceLayout(0, _sums_layout(columns)))
    return row[:, None], column[None, :]


@inline
def new_boxes(tensor, count: gl.constexpr):
    shape: gl.constexpr = _stacked(count, tensor.block_shape)
    return gl.allocate_shared_memory(tensor.dtype, shape, tensor.layout)


@inline
def new_barriers(count: gl.constexpr, arrivals: gl.constexpr):
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], hopper.mbarrier.MBarrierLayout())
    for i in gl.static_range(count):
        hopper.mbarrier.init(barriers.index(i), arrivals)
    hopper.fence_async_shared()
    return barriers


@inline
def wait_for_stores():
    """Until they have read their boxes, which must outlive that."""
    hopper.tma.store_wait(0)


@inline
def store_box(tensor, corner, box, tile):
    """By way of a box in shared memory. The store is still under way on return."""
    wait_for_stores()
    _meet()
    box.reshape(tile.shape).store(tile)
    hopper.fence_async_shared()
    _meet()
    _start_store(tensor, corner, box)
