"""Two processes over gloo on loopback, against one."""

import copy
import os

import pytest
import torch
from torch import distributed, nn

import tilewright.torch as twt


def parallel_layers(mesh):
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    single, x = nn.Sequential(nn.Linear(6, 10), nn.GELU(), nn.Linear(10, 4)), torch.randn(2, 3, 6)
    model = parallelize_module(copy.deepcopy(single), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    twt.accelerate(model)
    with CommDebugMode() as traffic:
        model(x)
    assert traffic.get_total_counts() == 1  # the row-parallel layer's all-reduce, and no gathering of weights
    y = model(x)
    y.square().sum().backward()
    assert twt.counts().served.keys() == {"mm", "addmm"} and not twt.counts().left
    twt.disable()
    single(x).square().sum().backward()
    torch.testing.assert_close(y, single(x))
    for ours, theirs in zip(model.parameters(), single.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.full_tensor(), theirs.grad)


def every_placement(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    whole = [torch.randn(shape, requires_grad=True) for shape in ((2, 4, 6), (6, 5), (5,))]
    for axes in ((0, None), (1, None), (None, 1), (2, 0), (1, 1)):
        for epilogue in ("acc + bias", "gelu(acc + bias)"):
            placements = [Replicate() if axis is None else Shard(axis) for axis in (*axes, None)]
            split = [distribute_tensor(x, mesh, [how]) for x, how in zip(whole, placements, strict=True)]
            found, expected = (twt.matmul(a, b, bias=u, epilogue=epilogue) for a, b, u in (split, whole))
            torch.testing.assert_close(found.full_tensor(), expected)
            gradients = torch.autograd.grad(found.full_tensor().square().sum(), split)
            wanted = torch.autograd.grad(expected.square().sum(), whole)
            torch.testing.assert_close([x.full_tensor() for x in gradients], wanted, atol=1e-4, rtol=1e-4)


def work(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    mesh = distributed.init_device_mesh("cpu", (2,))
    parallel_layers(mesh)
    every_placement(mesh)
    distributed.barrier()  # neither may close its sockets while the other still reads
    # DTensor's caches keep the group's threads alive. If one drops a tensor while Python is shutting down,
    # PyTorch aborts.
    os._exit(0)


@pytest.mark.slow
def test_two_processes_agree_with_one(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)
