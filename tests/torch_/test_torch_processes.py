"""Threads, forked workers, and several ranks."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed.nn  # before there is a group: see examples/torch_ddp.py
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch_checks import converted_copy, images, results, small_network

import pyconv.torch

COUNT_THREADS = """
import os, {imports}

def threads():
    return len(os.listdir("/proc/self/task"))

torch.set_num_threads(1)
x, w = torch.ones(8, 64, 56, 56), torch.ones(64, 64, 3, 3)
start = threads()
pyconv.torch.conv2d(x, w)
assert threads() == start, "pyconv used more threads than PyTorch allows"

torch.set_num_threads(3)
start = threads()
pyconv.torch.conv2d(x, w)
assert threads() == start + 2, "pyconv did not use the threads that PyTorch allows"
x.sin()
assert threads() == start + 2, "PyTorch started a pool of its own"

runtimes = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
assert len(runtimes) == 1, runtimes
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("imports", ["pyconv, pyconv.torch, torch", "torch, pyconv.torch"])
def test_one_pool_of_the_size_that_pytorch_sets(imports):
    script = COUNT_THREADS.format(imports=imports)
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


PR_SET_THP_DISABLE = 41  # huge pages would hide the faults
COUNT_FAULTS = """
import resource, torch

def faults_of_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model(x).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

layers = [torch.nn.Conv2d(c, k, 1) for c, k in ((1, 32), (32, 32), (32, 32), (32, 1))]
model, x = torch.compile(torch.nn.Sequential(*layers), backend="pyconv"), torch.ones(1, 1, 512, 512)
print(min(faults_of_a_step() for _ in range(4)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's page faults")
def test_a_compiled_model_keeps_its_pages_between_steps():
    script = (
        f"import ctypes; ctypes.CDLL(None).prctl({PR_SET_THP_DISABLE}, 1, 0, 0, 0){COUNT_FAULTS}"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert int(run.stdout) < 1024  # the pages of the output and of three more of its size


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


class Filtered(torch.utils.data.Dataset):
    """Large enough that each convolution uses every thread that it may."""

    def __init__(self):
        self.x, self.w = torch.randn(4, 32, 64, 64), torch.randn(32, 32, 3, 3)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        # PyTorch leaves a worker one thread, but pyconv's own functions can ask for more.
        threaded = pyconv.conv(self.x[i, None].numpy(), self.w.numpy(), threads=2)
        return pyconv.torch.conv2d(self.x[i], self.w), torch.from_numpy(threaded[0])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.usefixtures("two_threads")
def test_dataloader_workers_forked_after_threaded_use():
    data = Filtered()
    want = [list(data[i]) for i in range(len(data))]
    loader = DataLoader(data, None, num_workers=2, multiprocessing_context="fork", timeout=300)
    for _ in range(2):
        for i, got in enumerate(loader):
            torch.testing.assert_close(got, want[i], rtol=0, atol=0)
            torch.testing.assert_close(data[i], want[i], rtol=0, atol=0)  # the parent goes on too
        assert i == len(data) - 1


def test_python_threads_share_a_model():
    model = converted_copy(small_network())
    batches = [images(size=8 + i) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(lambda x: results(model, x), batches))
    torch.testing.assert_close(got, [results(model, x) for x in batches])


class Chain(torch.nn.ModuleList):
    """Under DDP, Dynamo compiles no frame of PyTorch's own, such as Sequential's."""

    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x


def check_back_end(rank):
    """Dynamo cuts the graph where the buckets end. Each rank has its own batch statistics."""
    torch.manual_seed(0)
    wide, nn = 4096, torch.nn  # so that each filter fills a bucket
    layers = nn.Conv2d(4, wide, 3), nn.BatchNorm2d(wide), nn.SiLU(), nn.Conv2d(wide, 4, 3)
    model = Chain([*layers, nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)]).double()
    eager, fast = (DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=1) for _ in "ef")
    fast = torch.compile(fast, backend="pyconv")
    for x in torch.randn(3, 2, 3, 4, 7, 7, dtype=torch.float64)[:, rank]:
        for replica in (eager, fast):
            replica.zero_grad()
            (y := replica(x)).sin().mean().backward()
            torch.optim.SGD(replica.parameters(), 0.1).step()
        assert type(y.grad_fn).__name__ == "_PlayBackward"
        torch.testing.assert_close(*([*each.state_dict().values()] for each in (fast, eager)))


def train_rank(rank, model, x, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    replica = DistributedDataParallel(converted_copy(model))
    for _ in range(2):  # the buckets are rebuilt after the first step
        replica.zero_grad()
        replica(x.chunk(2)[rank]).square().mean().backward()
    torch.save([each.grad for each in replica.parameters()], folder / f"{rank}.pt")
    del replica
    check_back_end(rank)
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_of_a_converted_and_of_a_compiled_model(tmp_path):
    model, x = small_network(), images(6)
    torch.multiprocessing.spawn(train_rank, (model, x, tmp_path), nprocs=2)
    want = torch.autograd.grad(model(x).square().mean(), list(model.parameters()))
    for rank in range(2):
        torch.testing.assert_close(
            torch.load(tmp_path / f"{rank}.pt"), want, rtol=1e-10, atol=1e-14
        )
