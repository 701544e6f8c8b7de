"""Embeds sentences with a published BERT model whose linear layers all run through tw.matmul.

Bias and GELU are fused into the products, and the embeddings are compared with PyTorch's own in f32.
Needs torch and transformers.
"""

import argparse
import sys
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import tilewright as tw

SENTENCES = [
    "A man is slicing bread in the kitchen.",
    "Someone cuts a loaf with a knife.",
    "The central bank left interest rates unchanged on Thursday.",
    "Borrowing costs will stay where they are, policy makers said.",
    "A violent storm tore the roofs off several houses along the coast last night.",
    "High winds damaged homes near the sea.",
]


class FusedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, epilogue: str) -> None:
        super().__init__()
        self.weight, self.bias, self.epilogue = linear.weight.detach(), linear.bias.detach(), epilogue

    def forward(self, x: Tensor) -> Any:
        return tw.matmul(x, self.weight.T, bias=self.bias, epilogue=self.epilogue)


def replace_linear_layers(model: Any) -> int:
    if model.config.model_type != "bert" or model.config.hidden_act != "gelu":
        sys.exit("this example knows only BERT models with GELU")
    for layer in model.encoder.layer:
        layer.intermediate = FusedLinear(layer.intermediate.dense, "gelu(acc + bias)")
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            model.set_submodule(name, FusedLinear(module, "acc + bias"))
    return sum(isinstance(module, FusedLinear) for module in model.modules())


@torch.no_grad()
def embed(model: Any, tokens: Any) -> Tensor:
    """The mean of each sentence's token vectors, scaled to length 1."""
    vectors = model(**tokens).last_hidden_state.float() * tokens["attention_mask"].unsqueeze(-1)
    return nn.functional.normalize(vectors.sum(dim=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2", help="or a folder"
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(arguments.device)
    model = AutoModel.from_pretrained(arguments.model, dtype=torch.float32).to(arguments.device)
    expected = embed(model, tokens)

    dtype = torch.float32 if arguments.device == "cpu" else torch.float16
    layers = replace_linear_layers(model.to(dtype))
    embeddings = embed(model, tokens)

    similarities = (embeddings @ embeddings.T).fill_diagonal_(-1)
    for sentence, row in zip(SENTENCES, similarities, strict=True):
        print(f"{sentence}\n    nearest ({float(row.max()):.2f}): {SENTENCES[int(row.argmax())]}")
    cosine = float((embeddings * expected).sum(dim=1).min())
    print(
        f"{layers} linear layers on {arguments.device} in {dtype}; lowest cosine with PyTorch: {cosine:.6f}"
    )
    if not cosine > 0.999:
        sys.exit("the embeddings differ from PyTorch's")


if __name__ == "__main__":
    main()
