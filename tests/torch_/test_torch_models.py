"""Whole networks, and the examples."""

import copy
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from reference import error
from sklearn.datasets import load_sample_images
from torch.nn import functional as F
from torch_checks import converted_copy, who_runs

EXAMPLES = Path(__file__).parents[2] / "examples"


def small_resnet():
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64, 128], depths=[1, 2, 1], num_labels=10
    )
    return transformers.ResNetForImageClassification(config)


def small_mobilenet():
    config = transformers.MobileNetV2Config(
        depth_multiplier=0.35, classifier_dropout_prob=0.0, num_labels=10
    )
    return transformers.MobileNetV2ForImageClassification(config)


def logits_and_gradients(model, x):
    output = model(x, labels=torch.arange(len(x)))
    return output.logits.detach(), torch.autograd.grad(output.loss, list(model.parameters()))


def joined(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize("make", [small_resnet, small_mobilenet])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_training_step_with_random_weights(make, order):
    """In float64, where no rounding moves an activation across a ReLU's kink."""
    torch.manual_seed(0)
    model = make().double().to(memory_format=order).train()
    x = torch.randn(4, 3, 64, 64, dtype=torch.float64).contiguous(memory_format=order)
    converted = converted_copy(model)
    assert who_runs(logits_and_gradients, converted, x) == {"pyconv"}
    torch.testing.assert_close(logits_and_gradients(converted, x), logits_and_gradients(model, x))


@pytest.fixture(scope="module")
def resnet50():
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


@pytest.fixture(scope="module")
def photographs():
    """A temple and a flower, prepared as for ImageNet."""
    pixels = torch.stack([torch.tensor(image) for image in load_sample_images().images]) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    square = pixels.permute(0, 3, 1, 2)[..., 106:533]
    return F.interpolate(square, 224, mode="bilinear", antialias=True)


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pretrained_resnet50(resnet50, photographs, order):
    x, converted = photographs.contiguous(memory_format=order), converted_copy(resnet50)
    assert who_runs(converted, x) == {"pyconv"}
    logits, gradients = logits_and_gradients(converted, x)
    want_logits, want_gradients = logits_and_gradients(resnet50, x)
    torch.testing.assert_close(logits, want_logits, rtol=0, atol=1e-4)
    assert torch.equal(logits.topk(5).indices, want_logits.topk(5).indices)

    # In float32 a few activations round to the other side of a ReLU's kink, which puts PyTorch's
    # own gradients 2e-3 from the exact ones. The sharp comparison is in float64.
    assert error(joined(gradients), joined(want_gradients)) < 1e-2
    _, gradients = logits_and_gradients(converted.double(), x.double())
    _, want_gradients = logits_and_gradients(copy.deepcopy(resnet50).double(), x.double())
    assert max(map(error, gradients, want_gradients)) < 1e-12


def losses_of(*command):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    run = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, env=environment
    )
    assert run.returncode == 0, run.stderr
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", run.stdout)]


def test_the_fine_tuning_example_learns(tmp_path):
    torch.manual_seed(0)
    small_resnet().save_pretrained(tmp_path)
    options = "--model", tmp_path, "--size", "32", "--steps", "60"
    losses = losses_of(EXAMPLES / "torch_finetune.py", *options)
    # Rounding moves one late batch's loss severalfold, between PyTorch's own ISAs too.
    assert statistics.median(losses[-20:]) < losses[0] / 2


# A gloo thread that outlives the script aborts the process, but only now and then, and under load.
RUN_AND_LOOK_FOR_THREADS = """
import pathlib, runpy
runpy.run_path({script!r}, run_name="__main__")
names = [file.read_text() for file in pathlib.Path("/proc/self/task").glob("*/comm")]
assert "pt_gloo_runloop\\n" not in names, names
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_the_distributed_example_learns_under_torchrun(tmp_path):
    script = tmp_path / "rank.py"
    script.write_text(RUN_AND_LOOK_FOR_THREADS.format(script=str(EXAMPLES / "torch_ddp.py")))
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    losses = losses_of(*torchrun, script, "--epochs", "2")
    assert losses[-1] < losses[0] / 2
