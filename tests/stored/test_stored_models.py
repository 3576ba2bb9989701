"""Converted models that 0.1.0 saved whole open converted, and give the same results."""

import pytest
from stored import samples

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from stored import models  # noqa: E402

import pyconv.torch  # noqa: E402


@pytest.mark.parametrize("name", ["1d", "2d", "3d", "subclass", "lazy", "lazy, run"])
def test_a_saved_model_runs_on_pyconv_and_trains(name):
    model, x, saved_y = torch.load(samples.RELEASED / "models.pt", weights_only=False)[name]
    y = model(x)
    if name != "lazy":
        torch.testing.assert_close(y, saved_y)

    plain, _ = models.unconverted()[name]
    plain(x)
    plain.load_state_dict(model.state_dict())
    for layer, original in zip(model, plain, strict=True):
        assert isinstance(layer, type(original))
        base = next(cls for cls in type(original).__mro__ if cls.__module__.startswith("torch"))
        assert isinstance(layer, getattr(pyconv.torch, base.__name__))
        assert getattr(layer, "label", None) == getattr(original, "label", None)
    torch.testing.assert_close(y, plain(x))
    ours, theirs = (
        torch.autograd.grad(m(x).square().mean(), m.parameters()) for m in (model, plain)
    )
    torch.testing.assert_close(ours, theirs)
