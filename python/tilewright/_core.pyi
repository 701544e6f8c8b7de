from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from ._types import Array, Padding, PerAxis

version: str

class _Placement(TypedDict, total=False):
    device: object
    blueprint: str | None

class _Output(_Placement, total=False):
    out: Array | None
    out_dtype: Any

class _Outputs(_Output, total=False):
    out2: Array | None
    out2_dtype: Any

class _Options(_Outputs, total=False):
    bias: Array | float | None
    c: Array | float | None
    epilogue: str | None
    inputs: Mapping[str, Array | float] | None
    epilogue2: str | None
    prologue_a: str | None
    prologue_b: str | None
    precision: Literal["exact", "tf32", "fast", "split"]
    batch_invariant: bool

class _MatmulOptions(_Options, total=False):
    gate: Array | None
    choices: Array | None
    combine: bool
    ends: Array | None
    experts: int | None

class _ConvOptions(_Options, total=False):
    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int

class _AttentionOptions(_Placement, total=False):
    causal: bool
    scale: float | None
    score: str | None
    mask: str | Array | None
    inputs: Mapping[str, Array | float] | None
    q_lengths: Array | None
    k_lengths: Array | None
    q_starts: Array | None
    k_starts: Array | None
    pages: Array | None
    batch_invariant: bool

class _ForwardOptions(_AttentionOptions, _Outputs, total=False):
    return_lse: bool

def matmul(a: Array, b: Array, /, **options: Unpack[_MatmulOptions]) -> Array: ...
def conv(x: Array, w: Array, /, **options: Unpack[_ConvOptions]) -> Array: ...
def conv_transpose(
    x: Array, w: Array, /, *, output_padding: PerAxis = 0, **options: Unpack[_ConvOptions]
) -> Array: ...
def conv_backward_data(
    dy: Array, w: Array, x_shape: Sequence[int], /, **options: Unpack[_ConvOptions]
) -> Array: ...
def conv_backward_weight(
    x: Array, dy: Array, w_shape: Sequence[int], /, **options: Unpack[_ConvOptions]
) -> Array: ...
def evaluate(
    expression: str,
    inputs: Mapping[str, Array | float] | None = None,
    *,
    axis: int = -1,
    expression2: str | None = None,
    **options: Unpack[_Outputs],
) -> Array: ...
def take(table: Array, indices: Array, **options: Unpack[_Output]) -> Array: ...
def put(table: Array, indices: Array, rows: Array, **options: Unpack[_Placement]) -> Array: ...
def top_k(x: Array, k: int, axis: int = -1, **options: Unpack[_Outputs]) -> tuple[Array, Array]: ...
def attention(q: Array, k: Array, v: Array, **options: Unpack[_ForwardOptions]) -> Array: ...
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    y: Array,
    lse: Array,
    *,
    out: tuple[Array | None, Array | None, Array | None] | None = None,
    out_dtype: Any = None,
    **options: Unpack[_AttentionOptions],
) -> tuple[Array, Array, Array]: ...
def device_at(index: int, /) -> tuple[str, str] | None: ...
def find_device(name: object, /) -> tuple[str, str]: ...
def fill(operation: object, /, *arguments: Any, **options: Any) -> Array: ...
def signature(*values: object) -> bytes | None: ...
def plan(operation: object, /, *arguments: Any, **options: Any) -> tuple[object, int]: ...
def describe(plan: object, topic: int, /) -> str: ...
def allocate(device: object, size: int, /) -> object: ...
def handle_of(buffer: object, /) -> int: ...
def upload(buffer: object, offset: int, data: Any, /) -> None: ...
def download(array: Array, name: str, /) -> tuple[Any, int, str, tuple[int, ...], tuple[int, ...]]: ...
def synchronize(device: object, /) -> None: ...
def launch(
    kernel: tuple[Any, ...],
    blocks: list[Any],
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...],
    device: object,
    budgets_and_listener: Any,
    /,
) -> None: ...
def tune(budgets_and_listener: Any, operation: object, /, *arguments: Any, **options: Any) -> None: ...
def describe_cache() -> str: ...
def clear_cache(part: int, /) -> None: ...
def find_openmp(library: str, /) -> None: ...
def share_threads(count: int, /) -> None: ...
def set_threads(count: int, /) -> None: ...
def thread_count() -> int: ...
def pack_weights(b: Array, /) -> tuple[Any, str, tuple[int, ...], tuple[int, ...]]: ...
def fastest_format(format: str, like: Any, device: object, /) -> str: ...
def quantized_size(description: tuple[str, Any, bool], /) -> int: ...
def recode(verb: int, device: object, /, *tensors: Any) -> None: ...
def save_quantized(path: str, q: object, /) -> None: ...
def load_quantized(path: str, /) -> tuple[Any, str, tuple[int, ...], bool]: ...
def map_quantized(descriptor: int, size: int, /) -> tuple[Any, str, tuple[int, ...], bool]: ...
