"""Classifies a photograph with a published ResNet whose convolutions all run through tw.conv.

Batch norm is folded into the weights, and bias, residual and ReLU are fused into the convolutions. The top
five classes are compared with PyTorch's own in f32. Needs torch, timm and, for the default photograph,
matplotlib: it ships a portrait of Grace Hopper (James S. Davis, US Navy, 1984; public domain).
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm import data
from torch import Tensor

import tilewright as tw


def convolve(x: Tensor, conv: Any, norm: Any, epilogue: str, **inputs: Tensor) -> Any:
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight = (conv.weight * scale.view(-1, 1, 1, 1)).to(x.dtype, memory_format=torch.channels_last)
    inputs["bias"] = norm.bias - norm.running_mean * scale
    return tw.conv(x, weight, stride=conv.stride, padding=conv.padding, epilogue=epilogue, inputs=inputs)


def basic_block(x: Tensor, block: Any) -> Any:
    shortcut = convolve(x, block.downsample[0], block.downsample[1], "acc + bias") if block.downsample else x
    x = convolve(x, block.conv1, block.bn1, "relu(acc + bias)")
    return convolve(x, block.conv2, block.bn2, "relu(acc + bias + residual)", residual=shortcut)


def resnet(x: Tensor, model: Any) -> Any:
    x = model.maxpool(convolve(x, model.conv1, model.bn1, "relu(acc + bias)"))
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        x = basic_block(x, block)
    return tw.matmul(x.float().mean(dim=(2, 3)), model.fc.weight.T, bias=model.fc.bias)


def default_photograph() -> Path:
    import matplotlib

    return Path(matplotlib.get_data_path()) / "sample_data" / "grace_hopper.jpg"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path)
    parser.add_argument(
        "--model", default="timm/resnet18.a1_in1k", help="a ResNet-18 or -34: hub name or folder"
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    source = "local-dir" if Path(arguments.model).is_dir() else "hf-hub"
    model = timm.create_model(f"{source}:{arguments.model}", pretrained=True)
    model.eval().requires_grad_(False).to(arguments.device)
    prepare = data.create_transform(**data.resolve_model_data_config(model))
    photograph = Image.open(arguments.photograph or default_photograph()).convert("RGB")
    x = prepare(photograph).unsqueeze(0).to(arguments.device)

    expected = model(x)[0].softmax(0)
    dtype = torch.float32 if arguments.device == "cpu" else torch.float16
    found = resnet(x.to(dtype, memory_format=torch.channels_last), model)[0].softmax(0)

    print(f"tilewright  PyTorch  ({arguments.device}, {dtype})")
    classes, names = found.topk(5).indices.tolist(), data.ImageNetInfo()
    for index in classes:
        print(f"{found[index]:10.2%}{expected[index]:9.2%}  {names.index_to_description(index)}")
    if classes != expected.topk(5).indices.tolist():
        sys.exit("the top five classes differ from PyTorch's")


if __name__ == "__main__":
    main()
