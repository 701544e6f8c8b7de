#include "cpu/simd/avx512.h"

#include "cpu/quantized/bytes.h"

const tw_panel_kernel tw_panel_vnni = {PANEL_LINES, BYTES_ARE_SIGNED, multiply_panel};
