"""The tests run on a GPU, or with TRITON_INTERPRET=1 on the CPU."""

import dataclasses

import pytest


@pytest.fixture(autouse=True)
def full_float32():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    flags = torch.backends.cudnn.conv
    before, flags.fp32_precision = flags.fp32_precision, "ieee"
    yield
    flags.fp32_precision = before


@pytest.fixture(autouse=True)
def quick_interpreter(monkeypatch):
    """It spends most of its time on overflow checks, whose results it then ignores."""
    builder = pytest.importorskip("triton.runtime.interpreter").interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    monkeypatch.setattr(builder, "options", options)
