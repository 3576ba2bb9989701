"""Compiles some gradients for an H100, and prints the kernels that use its own instructions."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import pyconv.gpu
from pyconv.gpu import _signature
from pyconv.gpu._launch import Chip, Constants, Launch

H100 = Chip("H100", 132, 227 << 10, True)


def compile_only(launch, tensors):
    arguments = *launch.bind(tensors), Constants(launch.description)
    kernel = launch.kernel.warmup(*arguments, grid=(1,), **launch.options())
    assert kernel.metadata.shared <= H100.shared_bytes
    code = kernel.asm["sass"]
    if all(word in code for word in ("HGMMA", "UTMALDG", "USETMAXREG")):
        assert code.count("WARPGROUP.DEPBAR") < code.count("HGMMA"), "it waits for each product"
        print(kernel.name)


driver = SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
)
triton.runtime.driver.set_active(driver)
Launch.__call__ = compile_only
_signature.chip_of, _signature.check_device = lambda device: H100, lambda name, device: None

x, w = (torch.empty(n, 14, 14, 256, dtype=torch.bfloat16) for n in (128, 256))
options = {"padding": 1, "layout": "NHWC", "filter_layout": "OHWI"}
pyconv.gpu.conv_backward(x, w[:, :3, :3], x, (True, True, False), **options)
# In two widths, with stride phases that skip taps.
x, dy = (torch.empty(128, size, size, 192, dtype=torch.bfloat16) for size in (14, 7))
forced = {"stride": 2, "config": "tma:192,192,64,12,3,1,0,1"}
pyconv.gpu.conv_backward(x, w[:192, :3, :3, :192], dy, (True, True, False), **options, **forced)
# By way of copies, to a gradient that is stored by boxes and then turned.
x = torch.empty(16, 1024, 7, 7, dtype=torch.bfloat16)
pyconv.gpu.conv_backward_weight(x, x, (1024, 1024, 3, 3), padding=1)
