"""Races tilewright against the strongest peer. `python -m bench --help` says how."""

import os

# What holds NumPy's OpenBLAS and PyTorch's MKL, oneDNN and own kernels to each value of TILEWRIGHT_ISA.
ISA_VARIABLES = ("OPENBLAS_CORETYPE", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY")
ISA_CAPS = {
    "portable": ("Nehalem", "SSE4_2", "SSE41", "default"),
    "avx2": ("Haswell", "AVX2", "AVX2", "avx2"),
    "avxvnni": ("Haswell", "AVX2_E1", "AVX2_VNNI", "avx2"),
    "avx512": ("SkylakeX", "AVX512", "AVX512_CORE", "avx512"),
    "vnni": ("SkylakeX", "AVX512_E1", "AVX512_CORE_VNNI", "avx512"),
    "avx512bf16": ("SkylakeX", "AVX512_E3", "AVX512_CORE_BF16", "avx512"),
}

# Set here, since those libraries may read them as they load.
if caps := ISA_CAPS.get(os.environ.get("TILEWRIGHT_ISA", "")):
    os.environ.update(zip(ISA_VARIABLES, caps, strict=True))
