"""The rows of the convolution tables, and their peers."""

import math
from typing import Any

import torch
from torch import Tensor

import tilewright as tw

from .case import Binder, Operands, ProductCase, binder
from .rows import Row, Settings

# Which of the image, the weights and the forward result are a, b and out.
ROLES = {"forward": "xwy", "data": "ywx", "weight": "xyw"}


class ConvCase(ProductCase):
    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings, row["dtype"], "i32" if row["dtype"] == "i8" else row["dtype"])
        self.kind = row["pass"]
        n, c_in, self.c_out, self.stride, self.padding, self.dilation, self.groups = (
            int(row[key]) for key in ("n", "c_in", "c_out", "stride", "pad", "dilation", "groups")
        )
        size, kernel = ([int(side) for side in row[key].split("x")] for key in ("size", "kernel"))
        result = [
            (side + 2 * self.padding - self.dilation * (taps - 1) - 1) // self.stride + 1
            for side, taps in zip(size, kernel, strict=True)
        ]
        self.shapes = {
            "x": (n, c_in, *size),
            "w": (self.c_out, c_in // self.groups, *kernel),
            "y": (n, self.c_out, *result),
        }
        self.depth = math.prod(self.shapes["w"][1:])
        self.flops = 2 * math.prod(self.shapes["y"]) * self.depth
        functions: dict[str, Any] = {
            "forward": tw.conv,
            "data": tw.conv_backward_data,
            "weight": tw.conv_backward_weight,
        }
        self.function = functions[self.kind]

    def tensor(self, role: str, dtype: torch.dtype) -> Tensor:
        n, channels, *sides = self.shapes[role]
        if self.settings.channels_first or self.row.get("channels") == "first":
            return torch.empty((n, channels, *sides), dtype=dtype, device=self.device)
        return torch.empty((n, *sides, channels), dtype=dtype, device=self.device).movedim(-1, 1)

    def empty(self) -> Operands:
        a, b, out = tuple(ROLES[self.kind])
        return {
            "a": self.tensor(a, self.dtype),
            "b": self.tensor(b, self.dtype),
            "out": self.tensor(out, self.out_dtype),
            "residual": self.tensor(out, self.out_dtype),
            "bias": torch.empty(self.c_out, dtype=self.out_dtype, device=self.device),
        }

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, options = super().arguments(operands)
        if self.kind != "forward":
            positional += (tuple(operands["out"].shape),)
        options |= {key: getattr(self, key) for key in ("stride", "padding", "dilation", "groups")}
        return positional, options

    def window(self) -> tuple[list[int], list[int], list[int]]:
        """Stride, padding and dilation for PyTorch, which sees a line as an image of height 1."""
        axes = len(self.shapes["x"]) - 2
        if axes == 1:
            return [1, self.stride], [0, self.padding], [1, self.dilation]
        return [self.stride] * axes, [self.padding] * axes, [self.dilation] * axes

    def product(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        if a.ndim == 3:  # conv1d would first copy its input to channels-first
            return self.product(a.unsqueeze(2), b.unsqueeze(2), bias).squeeze(2)
        geometry = (*self.window(), False, [0] * (a.ndim - 2), self.groups)
        if self.kind == "forward":
            return torch.convolution(a, b, bias, *geometry)
        unread = self.tensor(ROLES[self.kind][2], a.dtype)
        unread = unread.unsqueeze(2) if unread.ndim == 3 else unread
        backward = torch.ops.aten.convolution_backward
        gradient: Tensor
        if self.kind == "data":
            gradient = backward(a, unread, b, None, *geometry, [True, False, False])[0]
        else:
            gradient = backward(b, a, unread, None, *geometry, [False, True, False])[1]
        return gradient

    def peers(self) -> dict[str, Binder]:
        peers = self.fused_peers()
        geometry = (*self.window(), self.groups)
        if self.device.type == "cuda" and self.epilogue == "relu(acc + bias)":
            peers["cudnn-fused"] = binder(
                lambda x, w, bias, _: torch.cudnn_convolution_relu(x, w, bias, *geometry)
            )
        if self.device.type == "cuda" and self.epilogue == "relu(acc + bias + residual)":
            peers["cudnn-fused"] = binder(
                lambda x, w, bias, z: torch.cudnn_convolution_add_relu(x, w, z, 1.0, bias, *geometry)
            )
        return peers
