#include "cpu/simd/portable.h"

#include "cpu/quantized/rows.h"

const tw_row_loops tw_row_loops_portable = {unpack_codes, unpack_scales, to_floats, to_offsets};
