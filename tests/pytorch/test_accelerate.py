import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from tilewright.torch import UnservedWarning, accelerate, disable

pytestmark = pytest.mark.filterwarnings("error::tilewright.torch.UnservedWarning")


class Handmade(nn.Module):
    """Products that no layer of PyTorch's makes."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(8, 8) / 3), nn.Parameter(torch.randn(8))

    def forward(self, x, scale=0.5):
        y = torch.addmm(self.bias, x.flatten(0, 1), self.weight, alpha=scale, beta=2).view_as(x)
        return torch.einsum("bij,bkj->bki", y, x).softmax(-1) @ y


class Weightless(nn.Module):
    def forward(self, x):
        return x.bmm(x.mT)


class Recomputed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


MODELS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(8, 5), nn.GELU(), nn.Linear(5, 3, bias=False)), (2, 3, 8)),
    "handmade": (lambda: nn.Sequential(Handmade(), Weightless()), (2, 3, 8)),
    "checkpoint": (lambda: Recomputed(nn.Linear(8, 8), Handmade(), Weightless()), (2, 3, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), (2, 5, 8)),
    "parametrized": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 3)), (3, 9)),
    "images": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3, stride=2, padding=1),
            nn.BatchNorm2d(4),
            nn.Conv2d(4, 4, 3, padding="same", groups=4, padding_mode="reflect"),
            nn.ConvTranspose2d(4, 2, 3, stride=2, output_padding=1),
        ),
        (2, 3, 9, 8),
    ),
}


def step(model, x):
    y = model(x)
    return y, torch.autograd.grad((y * y.detach().cos()).sum(), [x, *model.parameters()])


def both_ways(name, place, dtype):
    make, shape = MODELS[name]
    original, x = make().to(place, dtype), torch.randn(shape, dtype=dtype, device=place, requires_grad=True)
    return original, accelerate(copy.deepcopy(original)), x


@pytest.mark.parametrize("name", MODELS)
def test_same_numbers(place, name):
    """In f64: these gradients cancel so much that in f32 PyTorch's own are off by nearly 1e-4."""
    original, model, x = both_ways(name, place, torch.float64)
    with disable():
        expected = step(original, x), original.eval()(x)
    trained = step(model, x)
    with torch.inference_mode():
        found = model.eval()(x)
    torch.testing.assert_close((trained, found), expected, atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_no_product_is_left(place, name, left_to_pytorch):
    """On a GPU, attention in f32 is faster in PyTorch."""
    original, model, x = both_ways(name, place, torch.float32)
    theirs = {"_scaled_dot_product_efficient_attention"} if place == "cuda" else set()
    for _ in range(2):
        with disable(), left_to_pytorch() as before:
            expected, _ = step(original, x)
        with left_to_pytorch() as after:
            found, _ = step(model, x)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        assert before - theirs and after <= theirs
    with torch.inference_mode(), left_to_pytorch() as after:
        model.eval()(x)
    assert after <= theirs


def test_autocast(place):
    model, x = nn.Sequential(nn.Linear(8, 8), Handmade()).to(place), torch.randn(2, 3, 8, device=place)
    with torch.autocast(place, torch.bfloat16):
        torch.testing.assert_close(model(x), accelerate(model)(x), atol=0.1, rtol=0.05)


def test_the_model_keeps_what_it_had(left_to_pytorch):
    model = nn.Sequential(nn.Embedding(6, 8), Handmade(), nn.ReLU(), nn.Linear(8, 6, bias=False))
    model[3].weight = model[0].weight
    seen, tokens = [], torch.tensor([[1, 2, 3]])
    hook = model[3].register_forward_hook(lambda *_: seen.append(1))
    parameters, keys, expected = dict(model.named_parameters()), list(model.state_dict()), model(tokens)

    assert accelerate(accelerate(model)) is model
    torch.testing.assert_close(model(tokens), expected)
    assert (
        all(x is parameters[name] for name, x in model.named_parameters())
        and list(model.state_dict()) == keys
    )
    assert model[3].weight is model[0].weight and len(seen) == 2
    assert not any("forward" in vars(module) for module in model.modules())

    hook.remove()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        nn.init.zeros_(twin[3].weight)
        with left_to_pytorch() as left:
            assert not twin(tokens).any() and model(tokens).any()
        assert not left


def test_it_says_what_stays_and_why():
    layers = {"memory": nn.LSTM(4, 4), "phase": nn.Linear(4, 4, dtype=torch.cfloat), "plain": nn.Linear(4, 4)}
    with pytest.warns(UnservedWarning) as caught:
        accelerate(nn.ModuleDict(layers))
    memory, phase = (str(warning.message) for warning in caught)
    assert "memory (LSTM)" in memory and "phase (Linear)" in phase and "complex64" in phase
    assert layers["phase"](torch.ones(4, dtype=torch.cfloat)).is_complex()


def test_unpickling_enables_and_copying_does_not(left_to_pytorch):
    model, x = accelerate(nn.Sequential(nn.Linear(4, 4))), torch.randn(3, 4)
    for whole_or_part in (model, model[0]):
        disable()
        with left_to_pytorch() as left:
            copy.deepcopy(whole_or_part)(x)
        assert left
        with left_to_pytorch() as left:
            pickle.loads(pickle.dumps(whole_or_part))(x)
        assert not left


def test_deleting_a_model_frees_its_weights_at_once():
    model = accelerate(nn.Sequential(nn.Linear(8, 8), Handmade()))
    model(torch.randn(2, 3, 8)).sum().backward()
    weights = [weakref.ref(x) for x in model.parameters()]
    gc.disable()
    try:
        del model
        assert all(weight() is None for weight in weights)
    finally:
        gc.enable()


def test_lazy_and_pruned_layers(left_to_pytorch):
    model, x = accelerate(nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(3))), torch.randn(5, 4)
    model(x)
    prune.l1_unstructured(model[1], "bias", 2)
    with torch.no_grad(), left_to_pytorch() as left:
        y = model(x)
    torch.testing.assert_close(y, model[0](x) @ model[1].weight.T + model[1].bias)
    assert not left


def test_weights_at_odd_addresses():
    aligned, x = nn.Linear(4, 4), torch.randn(3, 4)
    model = copy.deepcopy(aligned)
    raw = bytearray(b"\0" + aligned.weight.detach().numpy().tobytes())
    model.weight.data = torch.frombuffer(raw, dtype=torch.float32, offset=1).view(4, 4)
    assert model.weight.data_ptr() % 4 == 1
    torch.testing.assert_close(tw.matmul(x, model.weight.T, bias=model.bias), aligned(x))
    torch.testing.assert_close(tw.matmul(model.weight, x.T), aligned.weight @ x.T)
    torch.testing.assert_close(accelerate(model)(x), aligned(x))
    assert model.weight.data_ptr() % 4 == 0


def test_it_takes_only_modules():
    with pytest.raises(TypeError, match="model is a function"):
        accelerate(step)


@pytest.mark.slow
def test_distilgpt2_writes_and_learns_as_before(left_to_pytorch):
    transformers = pytest.importorskip("transformers")
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    original = copy.deepcopy(model)
    accelerate(model)
    prompt = tokenizer("The lighthouse keeper opened the door and", return_tensors="pt")
    story = "The tide came in at noon, and the boats that had lain on the mud since dawn rose one by one."
    tokens = tokenizer(story, return_tensors="pt").input_ids

    def write_and_learn(model):
        text = tokenizer.decode(model.generate(**prompt, max_new_tokens=24, do_sample=False)[0])
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=1e-3), []
        for _ in range(20):
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return text, losses

    with disable():
        expected_text, expected_losses = write_and_learn(original)
    text, losses = write_and_learn(model)
    assert text == expected_text
    assert losses == pytest.approx(expected_losses, rel=1e-3) and losses[-1] < losses[0] / 2
    with left_to_pytorch() as left:
        model(tokens, labels=tokens).loss.backward()
    assert not left

    with pytest.warns(UnservedWarning, match="lm_head"):
        accelerate(original, quantize="q8")
    assert original.state_dict()["transformer.h.0.mlp.c_fc.weight"].dtype == torch.int8
    assert original(tokens, labels=tokens).loss.item() == pytest.approx(
        model(tokens, labels=tokens).loss.item(), abs=0.05
    )
