#include "cpu/simd/avx512.h"

#include "cpu/finish/convert.h"
#include "cpu/finish/operate.h"

const tw_loops tw_loops_avx512 = {operate, convert};
