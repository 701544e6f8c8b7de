"""On a CUDA device a kernel may start before the one before it ends. In a graph they follow most closely.

In each chain a call reads what the last wrote and overwrites what it read, so one that starts early shows."""

from functools import partial

import pytest

import tilewright as tw
from routines import routines_of

pytestmark = pytest.mark.only("cuda")
LINKS = 40


def keys_of(device, routine):
    return routines_of(device).get(routine) or pytest.skip(f"this chip has no {routine} routine")


def replay_chain(torch, device, there, back):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
        for _ in range(LINKS):
            there()
            back()
    graph.replay()


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("keys", ["", "split=4", "a.repack=1 b.repack=1"])
@pytest.mark.parametrize("routine", ["fma", "mma", "specialized", "skinny"])
def test_products(device, torch, routine, keys, side):
    start = torch.randint(-1000, 1000, (512, 512), device=device).half()
    x, y, shift = start.clone(), torch.empty_like(start), torch.eye(512, device=device).half().roll(1, 1)

    def link(source, target):
        operands = (source, shift) if side == "a" else (shift.T, source)
        return partial(tw.matmul, *operands, out=target, blueprint=f"{keys_of(device, routine)} {keys}")

    replay_chain(torch, device, link(x, y), link(y, x))
    assert torch.equal(x, start.roll(2 * LINKS, 1 if side == "a" else 0))


@pytest.mark.parametrize("keys", ["", "split=4 k=8 n=32", "a.repack=1"])
def test_products_of_a_few_rows(device, torch, keys):
    start = torch.randint(-1000, 1000, (4, 2048), device=device).half()
    x, y, shift = start.clone(), torch.empty_like(start), torch.eye(2048, device=device).half().roll(1, 0).T
    link = partial(tw.matmul, blueprint=f"routine=few_rows {keys}")
    replay_chain(torch, device, partial(link, x, shift, out=y), partial(link, y, shift, out=x))
    assert torch.equal(x, start.roll(2 * LINKS, 1))


@pytest.mark.parametrize("routine", ["fma", "mma", "direct", "direct_mma", "specialized", "skinny"])
def test_the_phases_of_a_transposed_convolution(device, torch, routine):
    """They run side by side. Each copies the image, plus one, and the way back takes their mean."""
    groups = 8 if routine.startswith("direct") else 1
    w = torch.zeros(64, 64 // groups, 3, 3, device=device)
    w[:, :, 1:, 1:] = torch.eye(64 // groups).repeat(groups, 1)[:, :, None, None]
    start = torch.randint(-100, 100, (8, 64, 24, 24), device=device)
    up, down, x, y = (
        tensor.half().contiguous(memory_format=torch.channels_last)
        for tensor in (w, w / 4, start, torch.empty(8, 64, 48, 48, device=device))
    )
    options = {"stride": 2, "padding": 1, "groups": groups, "blueprint": keys_of(device, routine)}
    there = partial(tw.conv_transpose, x, up, out=y, output_padding=1, epilogue="acc + 1", **options)
    replay_chain(torch, device, there, partial(tw.conv, y, down, out=x, **options))
    assert torch.equal(x, (start + LINKS).half())
