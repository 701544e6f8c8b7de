"""Writes the simulator's source of a kernel of each routine into a folder, for clang-tidy to read."""

import sys
from pathlib import Path

import tilewright as tw

START = '#line 1 "prelude"'


def image(*shape: int) -> tw.Spec:
    return tw.Spec(shape, "f16").transpose(0, 3, 1, 2)


x, matrix, odd = image(2, 16, 16, 64), tw.Spec((256, 256), "bf16"), tw.Spec((255, 255), "bf16")
blocks = tw.Quantized(tw.Spec((256 * 144,), "u8"), "Q4_K", (256, 256))
planes, depthwise = tw.Spec(x.shape, "f16"), {"groups": 64, "padding": 1}
tokens, stack = tw.Spec((256, 2, 64), "bf16"), tw.Spec((4, 64, 64), "bf16")
layer = {"gate": stack, "epilogue": "gate * acc", "choices": tw.Spec((256, 2), "i32")}
CALLS = [
    (tw.matmul, odd, odd, {"blueprint": "routine=specialized", "epilogue": "gelu(acc)"}),
    (tw.matmul, tw.Spec((8, 256), "bf16"), matrix.T, {"blueprint": "routine=skinny"}),
    (tw.matmul, tw.Spec((8, 256), "bf16"), matrix, {"blueprint": "routine=few_rows"}),
    (tw.matmul, tw.Spec((8, 256), "bf16"), blocks.T, {"blueprint": "routine=few_rows"}),
    (tw.matmul, matrix, matrix, {"blueprint": "routine=tiled tile=mma"}),
    (tw.matmul, matrix, matrix, {"blueprint": "routine=tiled tile=fma"}),
    (tw.matmul, tokens, stack, layer | {"blueprint": "routine=specialized"}),
    (tw.conv, x, image(64, 3, 3, 1), {"groups": 64}),
    (tw.conv, x, image(64, 3, 3, 8), {"groups": 8}),
    (tw.conv_backward_weight, x, x, (64, 1, 3, 3), depthwise | {"blueprint": "tile=fma teams=2"}),
    (tw.conv_backward_weight, x, x, (64, 1, 3, 3), depthwise | {"blueprint": "tile=mma teams=2"}),
    (tw.conv, planes, image(64, 3, 3, 1), depthwise | {"blueprint": "strips=128"}),
    (tw.conv_backward_weight, planes, planes, (64, 1, 3, 3), depthwise | {"blueprint": "strips=128"}),
    (tw.evaluate, "x - mean(x) + argmax(x)", {"x": tw.Spec((2, 65536), "f32")}, {}),
    (tw.take, blocks, tw.Spec((8,), "i32"), {}),
    (tw.put, matrix, tw.Spec((256,), "i32"), matrix, {}),
    (tw.put, matrix, tw.Spec((4, 256), "i32"), matrix, {}),
    (tw.top_k, tw.Spec((8192,), "f32"), 8, {}),
    (tw.attention, x, x, x, {"causal": True, "blueprint": "routine=attention split=2"}),
    (tw.attention_backward, *[planes] * 5, tw.Spec(x.shape[:3], "f32"), {"blueprint": "tile=fma"}),
    (tw.attention, *[planes] * 3, {"causal": True}),
    (tw.attention_backward, *[planes] * 5, tw.Spec(x.shape[:3], "f32"), {"score": "tanh(acc)"}),
]

sources = [tw.explain(*call, **options, device="sim:sm_90").source for *call, options in CALLS]
for number, kernel in enumerate("".join(sources).split(START)[1:]):
    Path(sys.argv[1], f"{number}.c").write_text(START + kernel)
