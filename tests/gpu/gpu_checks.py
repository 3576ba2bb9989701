"""Importing this skips a test module where the kernels cannot run."""

import os

import pytest
import reference

import pyconv

torch = pytest.importorskip("torch", reason="the GPU tests need PyTorch")
pytest.importorskip("triton", reason="the GPU tests need Triton")
gpu = pytest.importorskip("pyconv.gpu")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not INTERPRETED and not torch.cuda.is_available():
    pytest.skip("the GPU tests need a GPU, or TRITON_INTERPRET=1", allow_module_level=True)

DEVICE = "cpu" if INTERPRETED else "cuda"
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
real_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a real GPU")


def type_name(dtype):
    return str(dtype).removeprefix("torch.")


def random(*shape, dtype=torch.float32, last=False):
    """`last` puts axis 1 innermost in memory."""
    values = torch.randn(shape).to(DEVICE, dtype)
    return values.movedim(1, -1).contiguous().movedim(-1, 1) if last else values


def exact(tensor):
    return tensor.detach().cpu().double().numpy()


def assert_close(got, want, dtype=None):
    reference.assert_close(exact(got), want, dtype=type_name(dtype or got.dtype))


def check_passes(x_shape, w_shape, dtype=torch.float32, last=True, config=None, **options):
    """All three, each into a tensor full of NaN."""
    y_shape = pyconv.Problem(x_shape, w_shape, **options).output_shape
    x, w, dy = (random(*shape, dtype=dtype, last=last) for shape in (x_shape, w_shape, y_shape))
    for name, like, *arguments in (
        ("conv", dy, x, w),
        ("conv_backward_data", x, dy, w, x_shape),
        ("conv_backward_weight", w, x, dy, w_shape),
    ):
        out = torch.full_like(like, torch.nan)
        getattr(gpu, name)(*arguments, out=out, config=config, **options)
        exacts = [exact(each) if torch.is_tensor(each) else each for each in arguments]
        assert_close(out, getattr(reference, name)(*exacts, **options))
