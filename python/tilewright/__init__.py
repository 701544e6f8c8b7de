"""Matrix products and convolutions with fused epilogues, attention, norms and gathers, on GPUs and CPUs.

>>> import numpy as np, tilewright as tw
>>> tw.matmul(np.ones((1, 3)), np.ones((3, 2)), epilogue="relu(acc + bias)", bias=np.array([1.0, -9.0]))
array([[4., 0.]])
"""

from ._core import (
    attention,
    attention_backward,
    conv,
    conv_backward_data,
    conv_backward_weight,
    conv_transpose,
    evaluate,
    matmul,
    put,
    take,
    top_k,
)
from ._core import version as __version__
from ._device_array import DeviceArray, to_device
from ._devices import Device, devices, set_threads, thread_count
from ._errors import CompileError, DeviceError, NoDeviceError, OverlapError, UnsupportedError
from ._explain import Explanation, explain
from ._kernels import Kernel, kernel
from ._quantize import (
    dequantize,
    from_awq,
    from_codes,
    from_gguf,
    from_gptq,
    load_quantized,
    quantize,
    repack,
    save_quantized,
)
from ._quantized import Quantized
from ._tuning import Trial, Tuning, clear_cache, describe_cache, tune
from ._types import Spec
from ._weights import pack_weights

__all__ = [
    "dequantize",
    "from_awq",
    "from_codes",
    "from_gguf",
    "from_gptq",
    "load_quantized",
    "quantize",
    "repack",
    "save_quantized",
    "Quantized",
    "CompileError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Explanation",
    "Kernel",
    "NoDeviceError",
    "OverlapError",
    "Spec",
    "Trial",
    "Tuning",
    "UnsupportedError",
    "__version__",
    "attention",
    "attention_backward",
    "clear_cache",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose",
    "describe_cache",
    "devices",
    "evaluate",
    "explain",
    "kernel",
    "matmul",
    "pack_weights",
    "put",
    "set_threads",
    "take",
    "thread_count",
    "to_device",
    "top_k",
    "tune",
]
