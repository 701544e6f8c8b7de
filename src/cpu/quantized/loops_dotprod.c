#include "cpu/simd/neon.h"

#include "cpu/quantized/bytes.h"

const tw_byte_loops tw_byte_loops_dotprod = {round_to_bytes, multiply_row};
const tw_panel_kernel tw_panel_dotprod = {PANEL_LINES, BYTES_ARE_SIGNED, multiply_panel};
