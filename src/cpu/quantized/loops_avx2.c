#include "cpu/simd/avx2.h"

#include "cpu/quantized/bytes.h"
#include "cpu/quantized/rows.h"

const tw_row_loops tw_row_loops_avx2 = {unpack_codes, unpack_scales, to_floats, to_offsets};
const tw_byte_loops tw_byte_loops_avx2 = {round_to_bytes, multiply_row};
const tw_panel_kernel tw_panel_avx2 = {PANEL_LINES, BYTES_ARE_SIGNED, multiply_panel};
